package kmsg

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

const (
	gpu1    = "amdgpu 0000:c1:00.0: amdgpu: "
	gpu2    = "amdgpu 0000:d1:00.0: amdgpu: "
	mesDown = gpu1 + "MES failed to respond to msg=SUSPEND"
	fault   = "[gfxhub] page fault (src_id:0 ring:24 vmid:8 pasid:32770)"
)

func read(t testing.TB, lines ...string) []report.KernelRecord {
	t.Helper()
	log, err := Read(strings.NewReader(strings.Join(lines, "\n")))
	require.NoError(t, err)
	require.True(t, log.Readable)
	return log.Records
}

func pick[T any](records []report.KernelRecord, field func(report.KernelRecord) T) (values []T) {
	for _, r := range records {
		values = append(values, field(r))
	}
	return values
}

// samples returns pairs of a class and a message.
func samples(t testing.TB) (rows [][2]string) {
	data, err := os.ReadFile("testdata/messages.tsv")
	require.NoError(t, err)
	for line := range strings.Lines(string(data)) {
		if class, message, ok := strings.Cut(strings.TrimRight(line, "\r\n"), "\t"); ok {
			rows = append(rows, [2]string{class, message})
		}
	}
	return rows
}

func TestClasses(t *testing.T) {
	for _, row := range samples(t) {
		records := read(t, row[1])
		if row[0] == "none" {
			assert.Empty(t, records)
		} else if assert.Len(t, records, 1, row[1]) {
			assert.Equal(t, row, [2]string{records[0].Class, records[0].Message})
			assert.NotEmpty(t, records[0].Explanation, row[1])
			assert.NotEmpty(t, records[0].Blame, row[1])
		}
	}
}

func TestEveryFormOfLogReadsAlike(t *testing.T) {
	saved := func(format string) string {
		var log strings.Builder
		for _, row := range samples(t) {
			fmt.Fprintf(&log, format, row[1])
		}
		return log.String()
	}
	want := read(t, saved("%s\n"))
	for name, format := range map[string]string{
		"kmsg":       "4,812,99000123,-,caller=T12;%s\n SUBSYSTEM=usb\n DEVICE=c189:1\n",
		"dmesg":      "[   99.000123] %s\n",
		"caller":     "[   99.000123][ T1204] %s\n",
		"dmesg -T":   "[Tue Mar  3 08:15:02 2026] %s\n",
		"dmesg -x":   "kern  :err   : [   99.000123] %s\n",
		"dmesg -xt":  "kern  :warn  : %s\n",
		"dmesg -r":   "<3>[   99.000123] %s\n",
		"dmesg iso":  "2026-03-03T08:15:02,000123+01:00 %s\n",
		"colour":     "\x1b[32m[   99.000123] \x1b[0m\x1b[1;31m%s\x1b[0m\n",
		"journalctl": "März 03 08:15:02 node-7 kernel: %s\n",
		"monotonic":  "[   99.000123] node-7 kernel: %s\n",
		"syslog":     "2026-03-03T08:15:02.000123+01:00 node-7 kernel: [   99.000123] %s\n",
		"CI log":     "2026-03-03T08:15:02.0001230Z [   99.000123] %s\n",
		"windows":    "\ufeff%s  \r\n\r\n",
		"CR":         "%s\r",
		"broken":     "\x00\x00\xff%s\xc3\n",
	} {
		assert.Equal(t, want, read(t, saved(format)), name)
	}
	assert.Equal(t, want, read(t, strings.ReplaceAll(saved("%s\n"), " ", "\u00a0")))
	log, err := Read(iotest.OneByteReader(strings.NewReader(saved("%s\r\n"))))
	require.NoError(t, err)
	assert.Equal(t, want, log.Records)
}

func TestQuotedMessagesAreNotTheKernels(t *testing.T) {
	assert.Empty(t, read(t,
		"$ dmesg | grep '"+mesDown+"'",
		"Mar  3 08:15:02 node-7 monitor[412]: saw "+mesDown,
		"Mar  3 08:15:02 node-7 java: Out of memory: Killed process 5 (x)",
	))
}

func TestHugeLine(t *testing.T) {
	records := read(t, mesDown+" "+strings.Repeat("é", 1<<20), gpu1+fault)
	require.Len(t, records, 2)
	assert.LessOrEqual(t, len(records[0].Message), maxMessage)
	assert.True(t, utf8.ValidString(records[0].Message))
}

func TestRecordSyntax(t *testing.T) {
	records := read(t,
		`3,1,10,-;amdgpu: qcm fence wait loop timeout\x09expired\x0aagain \x5c \xzz`, " SUBSYSTEM=pci", " DEVICE=+pci:0000:D1:00.0",
		"3,2,11,c;"+gpu1+"MES failed ", "3,3,11,+;to respond",
		"3,4,12,c;"+gpu1+"GPU re", "3,5,12,c;set begin!", "3,6,12,c;"+gpu1+fault,
	)
	assert.Equal(t, []string{
		"amdgpu: qcm fence wait loop timeout\texpired again \\ \\xzz", gpu1 + "MES failed to respond", gpu1 + "GPU reset begin!", gpu1 + fault,
	}, pick(records, func(r report.KernelRecord) string { return r.Message }))
	assert.Equal(t, "0000:d1:00.0", records[0].Device)
}

func who(r report.KernelRecord) string { return fmt.Sprintf("%s %d %s", r.Device, r.PID, r.Process) }

func TestDeviceAndProcess(t *testing.T) {
	for message, want := range map[string]string{
		"NVRM: Xid (PCI:0000:3B:00): 31, pid=71, name=my test, Ch 00000008":                  "0000:3b:00.0 71 my test",
		"NVRM: Xid (PCI:0000:3b:00): 13, pid='<unknown>', name=<unknown>, Graphics":          "0000:3b:00.0 0 ",
		gpu1 + "[gfxhub0] retry page fault (vmid:4, for process a.out pid 9 thread b pid 8)": "0000:c1:00.0 9 a.out",
		gpu1 + "[gfxhub0] retry page fault (vmid:4, for process  pid 0 thread  pid 0)":       "0000:c1:00.0 0 ",
		"INFO: task kworker/u8:2:55 blocked for more than 120 seconds.":                      " 55 kworker/u8:2",
		"Out of memory: Killed process 77 (a (b)) total-vm:1kB":                              " 77 a (b)",
		"oom_reaper: reaped process 77 (ld), now anon-rss:0kB":                               " 77 ld",
		"oom-kill:constraint=CONSTRAINT_NONE,cpuset=/,task=ld,pid=77,uid=0":                  " 77 ld",
		"[ 9.1] Web Content invoked oom-killer: order=0":                                     " 0 Web Content",
	} {
		assert.Equal(t, []string{want}, pick(read(t, message), who), message)
	}
}

func TestProcessFromALaterLine(t *testing.T) {
	records := read(t,
		gpu1+fault, gpu2+fault,
		gpu1+" in process first pid 11 thread first pid 12)",
		gpu2+" Process second pid 21 thread second:cs0 pid 22",
		gpu1+"GCVM_L2_PROTECTION_FAULT_STATUS:0x00801031",
		"[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx timeout, signaled seq=1, emitted seq=2",
		"[drm:amdgpu_job_timedout [amdgpu]] *ERROR* Process information: process third pid 31 thread third pid 32",
	)
	assert.Equal(t, []string{"0000:c1:00.0 11 first", "0000:d1:00.0 21 second", "0000:c1:00.0 11 first", " 31 third"}, pick(records, who))
}

func TestFloodsFoldWithinADeviceAndProcess(t *testing.T) {
	var lines []string
	for i := range 3000 {
		device := []string{gpu1, gpu1, gpu2}[i%3]
		lines = append(lines, fmt.Sprintf("%s[gfxhub] page fault (ring:%d address:%#x)", device, i, i<<12),
			fmt.Sprintf("%s in process a pid %d thread a pid 1", device, 10+i%3%2))
	}
	lines = append(lines, "NVRM: Xid (PCI:0000:3b:00): 201, Ch 01", "NVRM: Xid (PCI:0000:3b:00): 202, Ch 01")
	assert.Equal(t, []int{1000, 1000, 1000, 1, 1}, pick(read(t, lines...), func(r report.KernelRecord) int { return r.Count }))
}

func TestLimitKeepsTheNewestAndTheRare(t *testing.T) {
	text := mesDown + "\n"
	for pid := 1; pid <= 1000; pid++ {
		text += fmt.Sprintf("Out of memory: Killed process %d (a)\n", pid)
	}
	log, err := Read(strings.NewReader(text))
	require.NoError(t, err)
	require.Len(t, log.Records, maxRecords)
	assert.Equal(t, 1001-maxRecords, log.Omitted)
	assert.Equal(t, mesDown, log.Records[0].Message)
	assert.Equal(t, 1000, log.Records[maxRecords-1].PID)
}

func TestCleared(t *testing.T) {
	const xid79 = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
	for name, c := range map[string]struct {
		lines []string
		want  bool
	}{
		"reset":          {[]string{mesDown, gpu1 + "GPU reset(1) succeeded!"}, true},
		"no device":      {[]string{"amdgpu: qcm fence wait loop timeout expired", gpu1 + "GPU reset(1) succeeded!"}, true},
		"driver loaded":  {[]string{mesDown, "[drm] Initialized amdgpu 3.61.0 for 0000:c1:00.0 on minor 1"}, true},
		"ring":           {[]string{gpu1 + "ring gfx timeout, signaled seq=1", gpu1 + "Ring gfx reset succeeded"}, true},
		"boot":           {[]string{xid79, "[    0.000000] Linux version 6.8.0 (gcc 13) #1 SMP"}, true},
		"journal's boot": {[]string{xid79, "-- Boot 0123456789abcdef --"}, true},
		"recovery":       {[]string{xid79, "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"}, true},
		"needs recovery": {[]string{xid79, "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"}, false},
		"only a ring":    {[]string{mesDown, gpu1 + "Ring gfx reset succeeded"}, false},
		"other device":   {[]string{mesDown, gpu2 + "GPU reset(1) succeeded!"}, false},
		"other vendor":   {[]string{xid79, "amdgpu: GPU reset(1) succeeded!"}, false},
		"failed reset":   {[]string{mesDown, gpu1 + "GPU reset(1) failed"}, false},
		"came again":     {[]string{mesDown, gpu1 + "GPU reset(1) succeeded!", mesDown}, false},
	} {
		cleared := map[string]bool{}
		for _, r := range read(t, c.lines...) {
			cleared[r.Message] = r.Cleared
		}
		require.Contains(t, cleared, c.lines[0], name)
		assert.Equal(t, c.want, cleared[c.lines[0]], name)
	}
}

func TestBlame(t *testing.T) {
	const nv = "NVRM: Xid (PCI:0000:3b:00): "
	for message, want := range map[string]string{
		nv + "31, MMU Fault":                                            "program",
		nv + "79, gone":                                                 "machine",
		nv + "109, CTX SWITCH TIMEOUT":                                  "unknown",
		nv + "63, Row Remapper":                                         "machine harmless",
		nv + "145, RLW_RXPIPE Nonfatal":                                 "machine harmless",
		nv + "145, RLW_RXPIPE Fatal":                                    "machine",
		gpu1 + "GPU reset(4) succeeded!":                                "unknown harmless",
		gpu1 + "2 correctable hardware errors detected in umc block":    "machine harmless",
		gpu1 + "0 uncorrectable hardware errors detected in umc block":  "machine harmless",
		gpu1 + "10 uncorrectable hardware errors detected in umc block": "machine",
	} {
		r := read(t, message)[0]
		got := string(r.Blame)
		if r.Harmless {
			got += " harmless"
		}
		assert.Equal(t, want, got, message)
	}
}

func TestReadErrors(t *testing.T) {
	_, err := Read(strings.NewReader("\x1f\x8b\x08\x00 and so on"))
	require.ErrorContains(t, err, "zcat")

	broken := errors.New("broken")
	log, err := Read(io.MultiReader(strings.NewReader(mesDown+"\n"), iotest.ErrReader(broken)))
	require.ErrorIs(t, err, broken)
	assert.False(t, log.Readable)
	assert.Len(t, log.Records, 1)
}

func FuzzRead(f *testing.F) {
	for _, row := range samples(f) {
		f.Add("3,1,2,c;" + row[1] + "\n DEVICE=+pci:0000:01:00.0\n\x1b[0m" + row[1])
	}
	f.Fuzz(func(t *testing.T, text string) {
		log, _ := Read(strings.NewReader(text))
		for _, r := range log.Records {
			require.Contains(t, classes, r.Class)
			require.Positive(t, r.Count)
			require.True(t, utf8.ValidString(r.Message+r.Process))
			require.LessOrEqual(t, len(r.Message), maxMessage)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	var mixed, flood strings.Builder
	for i, rows := 0, samples(b); mixed.Len() < 1e6; i++ {
		fmt.Fprintf(&mixed, "[%d.000001] %s\n", i, rows[i%len(rows)][1])
		fmt.Fprintf(&mixed, "%s", strings.Repeat("[1.000002] docker0: port 1(veth12ab34c) entered forwarding state\n", 9))
	}
	for i := 0; flood.Len() < 1e6; i++ {
		fmt.Fprintf(&flood, "[%d.000001] %s%s\n[%[1]d.000002] %[2]s in process a pid %[1]d thread a pid 1\n", i, gpu1, fault)
	}
	for _, kind := range [...]struct{ name, text string }{{"mixed", mixed.String()}, {"flood", flood.String()}} {
		for _, megabytes := range [...]int{10, 100} {
			b.Run(fmt.Sprintf("%s/%dMB", kind.name, megabytes), func(b *testing.B) {
				b.SetBytes(int64(megabytes * len(kind.text)))
				for b.Loop() {
					parts := make([]io.Reader, megabytes)
					for i := range parts {
						parts[i] = strings.NewReader(kind.text)
					}
					_, err := Read(io.MultiReader(parts...))
					require.NoError(b, err)
				}
				var memory runtime.MemStats
				runtime.ReadMemStats(&memory)
				b.ReportMetric(float64(memory.HeapSys)/(1<<20), "heap-MiB")
			})
		}
	}
}
