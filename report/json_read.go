package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unique"
)

// MaxJSONSize is the size in bytes of the largest report that [ReadJSON] accepts.
const MaxJSONSize = 256 << 20

// ErrNotReport is wrapped by the error that [ReadJSON] returns for input of another kind.
var ErrNotReport = errors.New("not a hangwatch report")

// ReadJSON reads a report that [Report.WriteJSON] wrote, in this schema or an older one.
func ReadJSON(in io.Reader) (*Report, error) {
	data, err := readJSONObject(in, MaxJSONSize)
	if err == nil {
		err = checkEntries(data)
	}
	if err != nil {
		return nil, err
	}
	var r Report
	err = json.Unmarshal(data, &r)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		// Only the streaming decoder tells an early end from other mistakes.
		if errors.Is(json.NewDecoder(bytes.NewReader(data)).Decode(&struct{}{}), io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("the report is cut off after %d bytes", len(data))
		}
		line := 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
		return nil, fmt.Errorf("%w: line %d: %w", ErrNotReport, line, err)
	}
	if err != nil {
		// A newer schema may give a field another type, which ends the decoding early.
		var head struct{ Schema int }
		_ = json.Unmarshal(data, &head)
		r.Schema = head.Schema
	}
	switch {
	case r.Schema > Schema:
		return nil, fmt.Errorf("the report has schema %d, and this hangwatch reads up to schema %d: use a newer hangwatch", r.Schema, Schema)
	case r.Schema < 1:
		return nil, fmt.Errorf(`%w: it has no "schema" number`, ErrNotReport)
	case err != nil:
		return nil, fmt.Errorf("the report is damaged: %w", err)
	}
	shareStacks(&r)
	for _, run := range r.Runs {
		if run.Report == nil {
			continue
		}
		if len(run.Report.Runs) > 0 {
			return nil, fmt.Errorf("the report is damaged: run %d has runs of its own", run.Run)
		}
		shareStacks(run.Report)
	}
	return &r, nil
}

// readJSONObject reads all of the input, unless its start shows that it is no JSON object.
func readJSONObject(in io.Reader, limit int64) ([]byte, error) {
	buffered := bufio.NewReader(in)
	if mark, _ := buffered.Peek(3); string(mark) == "\ufeff" {
		_, _ = buffered.Discard(len(mark))
	}
	start, _ := buffered.Peek(512)
	if start = bytes.TrimSpace(start); len(start) > 0 && start[0] != '{' {
		return nil, fmt.Errorf("%w: it does not start with a JSON object", ErrNotReport)
	}
	data, err := io.ReadAll(io.LimitReader(buffered, limit+1))
	switch {
	case err != nil:
		return nil, err
	case int64(len(data)) > limit:
		return nil, fmt.Errorf("the report is larger than the limit of %d MiB", limit>>20)
	case len(bytes.TrimSpace(data)) == 0:
		return nil, errors.New("the report is empty")
	}
	return data, nil
}

// shareStacks keeps one copy of each stack in a report, and of each name across
// reports, since the reports of thousands of ranks are read to be merged.
func shareStacks(r *Report) {
	lastOfGroup := map[int]*Thread{}
	for i := range r.Processes {
		p := &r.Processes[i]
		p.Threads, p.Maps = slices.Clone(p.Threads), slices.Clone(p.Maps) // drops the decoder's spare capacity
		for m := range p.Maps {
			shareStrings(&p.Maps[m].Path, &p.Maps[m].BuildID)
		}
		for n := range p.Threads {
			t := &p.Threads[n]
			last := lastOfGroup[t.Group]
			lastOfGroup[t.Group] = t
			if last != nil && slices.Equal(last.KernelStack, t.KernelStack) {
				t.KernelStack = last.KernelStack
			}
			if last != nil && slices.Equal(last.Frames, t.Frames) {
				t.Frames = last.Frames
				continue
			}
			t.Frames = slices.Clone(t.Frames)
			for f := range t.Frames {
				shareStrings(&t.Frames[f].Module, &t.Frames[f].Function, &t.Frames[f].File)
			}
		}
	}
}

func shareStrings(fields ...*string) {
	for _, s := range fields {
		*s = unique.Make(*s).Value()
	}
}
