package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const storedReportPath = "testdata/schema1.json"

func storedJSON(t testing.TB) string {
	data, err := os.ReadFile(storedReportPath)
	require.NoError(t, err)
	return string(data)
}

func storedReport(t testing.TB) *Report {
	r, err := ReadJSON(strings.NewReader(storedJSON(t)))
	require.NoError(t, err)
	return r
}

func written(t testing.TB, write func(io.Writer) error) string {
	var b strings.Builder
	require.NoError(t, write(&b))
	return b.String()
}

// filledReport has every field set, with one element in each slice and text in each string.
func filledReport(text string) *Report {
	var fill func(v reflect.Value, nested bool)
	fill = func(v reflect.Value, nested bool) {
		switch v.Kind() {
		case reflect.String:
			v.SetString(text)
		case reflect.Bool:
			v.SetBool(true)
		case reflect.Int, reflect.Uint64, reflect.Float64:
			v.Set(reflect.ValueOf(1).Convert(v.Type()))
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem(), nested)
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0), nested)
		case reflect.Map:
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			fill(key, nested)
			fill(value, nested)
			v.Set(reflect.MakeMap(v.Type()))
			v.SetMapIndex(key, value)
		case reflect.Struct:
			for field, value := range v.Fields() {
				if isRuns := field.Name == "Runs"; field.IsExported() && (!isRuns || !nested) {
					fill(value, nested || isRuns)
				}
			}
		}
	}
	r := new(Report)
	fill(reflect.ValueOf(r).Elem(), false)
	return r
}

// crowdReport has threads that share the given number of stacks.
func crowdReport(threads, stacks int) *Report {
	r := &Report{Outcome: OutcomeSnapshot, Processes: []Process{{PID: 1}}, Groups: make([]Group, stacks), Timeline: []Poll{{}}}
	frames, kernelStack := make([][]Frame, stacks), []string{"futex_wait", "do_futex", "do_syscall_64"}
	for group := range frames {
		for depth := range 8 {
			frames[group] = append(frames[group], Frame{
				PC: 0x7f0000001000, Module: "/usr/lib/libpool.so", Function: fmt.Sprintf("pool::stage_%d_%d()", group, depth), File: "/src/pool.cpp", Line: 9,
			})
		}
		r.Timeline[0].Threads = append(r.Timeline[0].Threads, PolledThreads{PID: 1, Name: "worker", State: "S", Syscall: "futex"})
	}
	for i := range threads {
		tid, group := 100_000+i, i%stacks
		r.Groups[group].TIDs = append(r.Groups[group].TIDs, tid)
		r.Timeline[0].Threads[group].TIDs = r.Groups[group].TIDs
		r.Processes[0].Threads = append(r.Processes[0].Threads, Thread{
			TID: tid, Name: "worker", State: "S", Wchan: "futex_wait", Syscall: "futex", KernelStack: kernelStack,
			Wait: &Wait{Kind: WaitEvent}, Group: group, CapturedBy: "proc", Frames: frames[group],
		})
	}
	return r
}

func TestJSONOfSchema1OpensWhole(t *testing.T) {
	assert.JSONEq(t, storedJSON(t), written(t, storedReport(t).WriteJSON))
}

func TestJSONKeepsEveryField(t *testing.T) {
	original := filledReport("<a \"b\">\n\x1b")
	text := written(t, original.WriteJSON)
	again, err := ReadJSON(strings.NewReader(text))
	require.NoError(t, err)
	assert.Equal(t, original, again)

	for _, value := range []any{original, *original} {
		marshalled, err := json.Marshal(value)
		require.NoError(t, err)
		assert.JSONEq(t, text, string(marshalled))
	}
}

func TestJSONHasNoNulls(t *testing.T) {
	bare := func() *Report {
		return &Report{
			Verdict: &Verdict{}, GPU: &GPU{}, OnHang: &Hook{}, Rerun: &Rerun{Verdict: &Verdict{}},
			Processes: []Process{{}, {Threads: []Thread{{}}}}, Groups: []Group{{}}, Timeline: []Poll{{}}, Runs: []Run{{Report: &Report{}}},
		}
	}
	r := bare()
	assert.NotContains(t, written(t, r.WriteJSON), "null")
	assert.Equal(t, bare(), r)
}

func TestJSONSharesStacks(t *testing.T) {
	for _, stacks := range []int{3, maxEncodedSlices + 1} {
		original := crowdReport(2*stacks, stacks)
		again, err := ReadJSON(strings.NewReader(written(t, original.WriteJSON)))
		require.NoError(t, err)
		threads := again.Processes[0].Threads
		assert.Equal(t, original.Processes[0].Threads, threads)
		assert.Same(t, &threads[0].Frames[0], &threads[stacks].Frames[0])
	}
}

func TestJSONAsItIsSaved(t *testing.T) {
	r, err := ReadJSON(strings.NewReader("\ufeff\r\n" + strings.ReplaceAll(storedJSON(t), "\n", "\r\n")))
	require.NoError(t, err)
	assert.Equal(t, storedReport(t), r)
}

func TestJSONRefusals(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                   "empty",
		"\ufeff \r\n":                        "empty",
		"make: *** Error 1":                  "not a hangwatch report",
		`[1]`:                                "not a hangwatch report",
		`{"name": "x"}`:                      `no "schema"`,
		"{\n\"schema\": 1}\n{}":              "line 3",
		`{"schema": 99}`:                     "schema 99",
		`{"started": "today", "schema": 2}`:  "schema 2",
		`{"schema": 1, "processes": "none"}`: "damaged",
		`{"schema":1,"runs":[{"report":{"runs":[{}]}}]}`: "runs of its own",
	} {
		_, err := ReadJSON(strings.NewReader(text))
		assert.ErrorContains(t, err, cause, text)
	}
	whole := strings.TrimSpace(storedJSON(t))
	for size := 1; size < len(whole); size += 37 {
		_, err := ReadJSON(strings.NewReader(whole[:size]))
		assert.ErrorContains(t, err, "cut off", size)
	}
	_, err := readJSONObject(strings.NewReader("{"+strings.Repeat(" ", 1<<20)), 1<<20)
	assert.ErrorContains(t, err, "limit of 1 MiB")
}

func TestJSONOfEmptyEntriesIsRefused(t *testing.T) {
	for _, entry := range []string{`{},`, `null,`, `0,`, `{"tid":1},`, `{"name":"\"tids\":["},`} {
		text := `{"schema":1,"processes":[{"threads":[` + strings.Repeat(entry, 4*freeEntries) + `{}]}]}`
		_, err := ReadJSON(strings.NewReader(text))
		assert.ErrorContains(t, err, "more than the limit of", entry)
	}
}

func TestJSONOfTheSmallestEntriesOpens(t *testing.T) {
	r := &Report{Processes: []Process{{Threads: []Thread{{Frames: make([]Frame, 2*freeEntries)}}}}, Groups: []Group{{TIDs: make([]int, 10*freeEntries)}}}
	text, err := json.Marshal(r)
	require.NoError(t, err)
	assert.NoError(t, checkEntries(text))
}

func TestFileFormatsReturnAWriteError(t *testing.T) {
	reader, closed := io.Pipe()
	require.NoError(t, reader.Close())
	r := storedReport(t)
	for _, write := range []func(io.Writer) error{r.WriteJSON, r.WriteJUnit, r.WriteHTML} {
		assert.ErrorIs(t, write(closed), io.ErrClosedPipe)
	}
}

// FuzzReadJSON also draws what it read, since "hangwatch show" does.
func FuzzReadJSON(f *testing.F) {
	f.Add([]byte(storedJSON(f)))
	f.Add([]byte(written(f, filledReport("x").WriteJSON)))
	f.Add([]byte(`{"schema":1,"verdict":{"chain":[{}]},"processes":[{"threads":[{"group":-7,"blamed":true}]}],"timeline":[{"threads":[{"tids":[1,1]}]}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := ReadJSON(bytes.NewReader(data))
		if err != nil {
			return
		}
		assert.True(t, json.Valid([]byte(written(t, r.WriteJSON))))
		readJUnit(t, r)
		assert.Equal(t, 1, strings.Count(written(t, r.WriteHTML), "<script"))
	})
}

// BenchmarkWriteJSON is why the arrays of threads are streamed.
func BenchmarkWriteJSON(b *testing.B) {
	type plain Report // without the MarshalJSON method
	for _, threads := range []int{10, 1000, 10_000} {
		r := crowdReport(threads, 2)
		b.Run(fmt.Sprint(threads, " threads"), func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, r.WriteJSON(io.Discard))
			}
		})
		b.Run(fmt.Sprint(threads, " threads, encoding/json alone"), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				runtime.GC() // twice empties its pool of buffers, as in a command that writes once
				runtime.GC()
				b.StartTimer()
				require.NoError(b, json.NewEncoder(io.Discard).Encode((*plain)(r)))
			}
		})
	}
}
