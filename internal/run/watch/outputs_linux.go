package watch

import (
	"os"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/procpoll"
)

// outputFiles are the pipes, terminals or files that a command was given for its output.
type outputFiles []os.FileInfo

func identifyOutputs(files ...*os.File) (outputs outputFiles) {
	for _, file := range files {
		if info, err := file.Stat(); err == nil {
			outputs = append(outputs, info)
		}
	}
	return outputs
}

// of returns the watched outputs of a tree. Those of one that hangwatch did not start are its root's.
func (files outputFiles) of(tree *procpoll.Sample) capture.Outputs {
	if files == nil {
		return capture.OutputsOf(tree)
	}
	return capture.Outputs{Files: files, Tree: tree}
}
