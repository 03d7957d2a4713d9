package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
)

// WriteJSON writes the report as JSON, with each thread on a line of its own.
func (r *Report) WriteJSON(w io.Writer) error {
	j := &jsonWriter{out: bufio.NewWriterSize(w, 64<<10)}
	j.encoder = json.NewEncoder(&j.scratch)
	j.encoder.SetEscapeHTML(false)
	j.report(r)
	if j.err != nil {
		return j.err
	}
	return j.out.Flush()
}

// MarshalJSON gives the same fields as [Report.WriteJSON].
func (r Report) MarshalJSON() ([]byte, error) {
	var b bytes.Buffer
	err := r.WriteJSON(&b)
	return b.Bytes(), err
}

// A jsonWriter lets encoding/json write each object but for its large arrays,
// which it then streams, so that a stack that many threads share is encoded once.
type jsonWriter struct {
	out     *bufio.Writer
	encoder *json.Encoder
	scratch bytes.Buffer
	err     error

	frames       encodedSlices[Frame]
	kernelStacks encodedSlices[string]
}

// streamed hides the field of an embedded struct that has the same JSON name.
type streamed *struct{}

func (j *jsonWriter) report(r *Report) {
	type fields Report // without the MarshalJSON method
	j.encoder.SetIndent("", "  ")
	j.open(struct {
		fields
		Processes streamed `json:"processes,omitempty"`
		Groups    streamed `json:"groups,omitempty"`
		Timeline  streamed `json:"timeline,omitempty"`
		Runs      streamed `json:"runs,omitempty"`
	}{fields: fields(withoutNulls(*r))})
	j.encoder.SetIndent("", "")

	j.array("  ", "processes", len(r.Processes), func(i int) { j.process(&r.Processes[i]) })
	j.array("  ", "groups", len(r.Groups), func(i int) {
		group := r.Groups[i]
		group.TIDs, group.Ranks = orEmpty(group.TIDs), orEmpty(group.Ranks)
		j.write(j.encode(group))
	})
	j.array("  ", "timeline", len(r.Timeline), func(i int) {
		poll := r.Timeline[i]
		poll.Threads = orEmpty(poll.Threads)
		j.write(j.encode(poll))
	})
	if len(r.Runs) > 0 {
		j.array("  ", "runs", len(r.Runs), func(i int) { j.write(j.encode(&r.Runs[i])) })
	}
	j.text("\n}\n")
}

func (j *jsonWriter) process(p *Process) {
	head := struct {
		Process
		Threads streamed `json:"threads,omitempty"`
		Maps    streamed `json:"maps,omitempty"`
	}{Process: *p}
	head.Argv = orEmpty(p.Argv)
	j.open(&head)

	var thread struct {
		Thread
		KernelStack streamed `json:"kernel_stack,omitempty"`
		Frames      streamed `json:"frames,omitempty"`
	}
	j.array("      ", "threads", len(p.Threads), func(i int) {
		t := &p.Threads[i]
		thread.Thread = *t
		j.open(&thread)
		j.text(`,"kernel_stack":`)
		j.write(j.kernelStacks.encode(j, t.KernelStack))
		j.text(`,"frames":`)
		j.write(j.frames.encode(j, t.Frames))
		j.text("}")
	})
	j.array("      ", "maps", len(p.Maps), func(i int) { j.write(j.encode(&p.Maps[i])) })
	j.text("}")
}

// open writes an object without its closing brace, so that members can follow.
func (j *jsonWriter) open(object any) {
	j.write(bytes.TrimSpace(bytes.TrimSuffix(j.encode(object), []byte("}"))))
}

// array writes a further member of an open object, with one element a line.
func (j *jsonWriter) array(indent, name string, n int, element func(i int)) {
	j.text(",\n" + indent + `"` + name + `": [`)
	separator := ",\n  " + indent
	for i := range n {
		if i == 0 {
			j.text(separator[1:])
		} else {
			j.text(separator)
		}
		element(i)
	}
	if n > 0 {
		j.text("\n" + indent)
	}
	j.text("]")
}

// encode returns bytes that are valid until its next call.
func (j *jsonWriter) encode(v any) []byte {
	j.scratch.Reset()
	if err := j.encoder.Encode(v); err != nil && j.err == nil {
		j.err = err
	}
	return bytes.TrimSuffix(j.scratch.Bytes(), []byte("\n"))
}

// A bufio.Writer keeps its first error for Flush.
func (j *jsonWriter) write(b []byte) { _, _ = j.out.Write(b) }
func (j *jsonWriter) text(s string)  { _, _ = j.out.WriteString(s) }

// encodedSlices remembers the JSON of recent slices by their identity.
type encodedSlices[T any] map[sliceIdentity[T]][]byte

type sliceIdentity[T any] struct {
	first  *T
	length int
}

const maxEncodedSlices = 1024

func (known *encodedSlices[T]) encode(j *jsonWriter, s []T) []byte {
	if len(s) == 0 {
		return []byte("[]")
	}
	id := sliceIdentity[T]{&s[0], len(s)}
	encoded, ok := (*known)[id]
	if !ok {
		if *known == nil || len(*known) == maxEncodedSlices {
			*known = encodedSlices[T]{}
		}
		encoded = bytes.Clone(j.encode(s))
		(*known)[id] = encoded
	}
	return encoded
}

// withoutNulls returns a copy in which the arrays that are not streamed are never nil.
func withoutNulls(r Report) Report {
	if r.Schema == 0 {
		r.Schema = Schema
	}
	r.Command, r.OutputTail = orEmpty(r.Command), orEmpty(r.OutputTail)
	r.Faults, r.Gaps = orEmpty(r.Faults), orEmpty(r.Gaps)
	r.KernelLog.Records = orEmpty(r.KernelLog.Records)
	withCulprits := func(v *Verdict) { v.Culprits = orEmpty(v.Culprits) }
	r.Verdict = changedCopy(r.Verdict, withCulprits)
	r.GPU = changedCopy(r.GPU, func(g *GPU) { g.Devices = orEmpty(g.Devices) })
	r.OnHang = changedCopy(r.OnHang, func(h *Hook) { h.Output = orEmpty(h.Output) })
	r.Rerun = changedCopy(r.Rerun, func(again *Rerun) {
		if again.Env == nil {
			again.Env = map[string]string{}
		}
		again.OutputTail = orEmpty(again.OutputTail)
		again.Verdict = changedCopy(again.Verdict, withCulprits)
	})
	return r
}

func changedCopy[T any](original *T, change func(*T)) *T {
	if original == nil {
		return nil
	}
	changed := *original
	change(&changed)
	return &changed
}

func orEmpty[T any](s []T) []T {
	if s == nil {
		return []T{}
	}
	return s
}
