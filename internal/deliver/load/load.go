// Package load reads saved reports: JSON files, logs with embedded blocks,
// logs with the raw dump of hangwatch_alarm, and CUDA's GPU core dumps.
package load

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/deliver/embedded"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/gpu/cudadump"
	"github.com/hangwatch/hangwatch/report"
)

// headSize is how much of a file decides what kind it is.
const headSize = 4 << 10

// schemaKey comes first in a report, unless a tool has sorted its keys.
const schemaKey = `"schema"`

var errNoReport = errors.New("it is no JSON report or GPU core dump, and holds neither a block from --embed nor a dump from hangwatch_alarm")

// Files returns the one report in the files, or all of them merged. "-" is stdin.
func Files(ctx context.Context, paths []string) (*report.Report, error) {
	if slices.ContainsFunc(paths, isELF) {
		return fromGPUDumps(paths)
	}
	var reports []*report.Report
	var gaps []report.Gap
	for _, path := range paths {
		found, damaged, err := file(ctx, path)
		if err != nil {
			return nil, err
		}
		reports = append(reports, found...)
		for _, err := range damaged {
			gaps = append(gaps, report.Gap{Source: "embedded_report", Reason: path + ": " + err.Error(), Remedy: "download the raw log, whole"})
		}
	}
	result := reports[0]
	lostPeers := len(gaps) > 0 && result.Rank != nil
	if len(reports) > 1 || lostPeers {
		result = diagnose.Merge(reports)
	}
	result.Gaps = append(gaps, result.Gaps...)
	return result, nil
}

func file(ctx context.Context, path string) (reports []*report.Report, damaged []error, err error) {
	in := os.Stdin
	if path != "-" {
		if in, err = os.Open(path); err != nil {
			return nil, nil, err
		}
		defer in.Close()
	}
	head := make([]byte, headSize)
	n, err := io.ReadFull(in, head)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, nil, err
	}
	whole := io.MultiReader(bytes.NewReader(head[:n]), in)
	switch {
	case cudadump.IsELF(head[:n]):
		err = errors.New("a GPU core dump cannot be read from a pipe: save it, and name the file")
	case !isJSON(head[:n]):
		reports, damaged, err = fromLog(ctx, whole)
	case bytes.Contains(head[:n], []byte(schemaKey)):
		reports, err = fromJSON(whole)
	default:
		reports, damaged, err = fromJSONOrLog(ctx, whole)
	}
	if errors.Is(err, errNoReport) && bytes.IndexByte(head[:n], 0) >= 0 {
		err = errors.New("it is compressed, binary or UTF-16: unpack it, or convert it to UTF-8")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return reports, damaged, nil
}

// isJSON also holds for an empty file, of which the JSON reader has the better words.
func isJSON(head []byte) bool {
	text := bytes.TrimLeft(head, "\ufeff \t\r\n")
	// A log may start with a brace too, as those of "go test -json" and Docker do.
	line, _, whole := bytes.Cut(text, []byte("\n"))
	isLog := whole && json.Valid(line) && !bytes.Contains(line, []byte(schemaKey))
	isEmpty := len(text) == 0 && len(head) < headSize
	isObject := bytes.HasPrefix(text, []byte("{")) && !isLog
	return isEmpty || isObject
}

func fromJSON(in io.Reader) ([]*report.Report, error) {
	r, err := report.ReadJSON(in)
	if err != nil {
		return nil, err
	}
	return []*report.Report{r}, nil
}

// fromJSONOrLog reads what starts with a brace but not as a report does, such as the log of a job that prints its settings first.
func fromJSONOrLog(ctx context.Context, in io.Reader) (reports []*report.Report, damaged []error, err error) {
	var seen bytes.Buffer
	reports, jsonErr := fromJSON(io.TeeReader(in, &seen))
	if jsonErr == nil {
		return reports, nil, nil
	}
	reports, damaged, err = fromLog(ctx, io.MultiReader(&seen, in))
	if errors.Is(err, errNoReport) {
		err = jsonErr
	}
	return reports, damaged, err
}

// fromLog reads the log once, for both kinds of content, as it may be a pipe.
func fromLog(ctx context.Context, log io.Reader) (reports []*report.Report, damaged []error, err error) {
	copied, copier := io.Pipe()
	var dumps []*shim.Dump
	dumpsErr := make(chan error)
	go func() {
		var err error
		dumps, err = shim.FindDumps(copied)
		_ = copied.CloseWithError(err)
		dumpsErr <- err
	}()
	reports, damaged, err = embedded.Find(io.TeeReader(log, copier))
	_ = copier.Close()
	if dumpsErr := <-dumpsErr; err == nil {
		err = dumpsErr
	}
	if err != nil {
		return nil, nil, err
	}
	// A wrapped program that armed its own alarm has both; the wrapper saw only its exit.
	sawOnlyExit := len(reports) == 1 && reports[0].Outcome == report.OutcomeExited
	dumpsSayMore := len(reports) == 0 || sawOnlyExit
	if len(dumps) > 0 && dumpsSayMore {
		reports, err = fromDumps(ctx, dumps)
	}
	switch {
	case err != nil || len(reports) > 0:
	case len(damaged) > 0:
		err = damaged[0]
	default:
		err = errNoReport
	}
	return reports, damaged, err
}
