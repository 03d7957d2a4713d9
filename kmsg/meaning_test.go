package kmsg

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

func meaning(r report.KernelRecord) string {
	text := fmt.Sprintf("%s %s", r.Class, r.Blame)
	if r.Harmless {
		text += " harmless"
	}
	if r.Cleared {
		text += " cleared"
	}
	if r.PID != 0 {
		text += fmt.Sprintf(" %s/%d", r.Process, r.PID)
	}
	return text
}

func TestMeaningOfSeveralLines(t *testing.T) {
	const (
		oops    = "BUG: kernel NULL pointer dereference, address: 0000000000000008\n#PF: supervisor read access\nOops: 0000 [#1] SMP\n"
		lockup  = "watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [my:test:77]\nModules linked in: amdgpu(OE) nvidia(POE)\n"
		inAMD   = " amdgpu_vm_flush+0x51/0x600 [amdgpu]\n"
		missing = gpu1 + "Direct firmware load for amdgpu/navi10_gpu_info.bin failed with error -2\n"
		started = "[drm] Initialized amdgpu 3.61.0 for 0000:c1:00.0 on minor 1\n"
	)
	for log, want := range map[string][]string{
		oops + "RIP: 0010:mutex_lock+0x1/0x30\n" + inAMD + inAMD:         {"driver machine"},
		oops + "RIP: 0010:_nv0312rm+0x1f/0x90 [nvidia 0a1b2c]":           {"driver machine"},
		oops + "RIP: 0010:ext4_iget+0x1/0x30 [ext4]\n ?" + inAMD:         nil,
		oops + "---[ end trace 0000000000000000 ]---\n" + inAMD:          nil,
		oops + "INFO: task a:5 blocked for more than 9 s.\n" + inAMD:     {"hung-task unknown a/5"},
		"WARNING: CPU: 1 PID: 9 at dc.c:5 dc_x+0x1/0x2 [amdgpu]" + inAMD: nil,
		lockup:         {"hung-task machine my:test/77"},
		lockup + inAMD: {"driver machine my:test/77"},

		missing:           {"firmware machine"},
		missing + started: {"firmware machine harmless cleared"},
		gpu1 + "Direct firmware load for amdgpu/navi10_ta.bin failed with error -2":                  {"firmware machine harmless"},
		"[drm] psp gfx command LOAD_TA(0x1) failed and response status is (0x7)":                     {"firmware machine harmless"},
		"[drm] psp gfx command LOAD_TA(0x1) failed and response status is (0x0)":                     {"firmware machine"},
		gpu1 + "ring gfx_0.0.0 timeout, but soft recovered":                                          {"ring-timeout unknown harmless"},
		gpu1 + "sq_intr: error, detail 0x00000000, type 1, sh 0, priv 1":                             {"exception program"},
		gpu1 + "sq_intr: error, detail 0x00000000, type 3, sh 0, priv 1":                             {"exception unknown"},
		gpu1 + "page fault (src_id:0 vmid:0 pasid:0)\n" + gpu1 + "  in page starting at address 0x0": {"page-fault unknown", "page-fault unknown"},

		gpu1 + "Queue preemption failed for queue with doorbell_id: 80004008\n" + gpu1 + "queue id 0x2 at pasid 32770 is reset\n" +
			gpu1 + "Queues reset on process my test tid 71 thread worker pid 72": {"firmware machine cleared", "reset program my test/71", "reset program my test/71"},
	} {
		assert.Equal(t, want, pick(read(t, log), meaning), log)
	}
	assert.Equal(t, "BUG: kernel NULL pointer dereference, address: 0000000000000008 in amdgpu_vm_flush [amdgpu]", read(t, oops+inAMD)[0].Message)
}

func TestAnXidIsCutFromTheTextAroundIt(t *testing.T) {
	const want = "NVRM: Xid (PCI:0000:3b:00): 43, pid=71, name=a.out, channel 0x00000008"
	for _, record := range []string{
		"NVRM: GPU at PCI:0000:aa:00: GPU-0a1b" + want,
		`4,9,99,-;NVRM: GPU Board Serial Number: 12\x0a` + want,
		"NVRM: " + strings.Repeat("a long remark ", 100) + want + " NVRM: and another",
		"unended" + want,
	} {
		records := read(t, record)
		require.Len(t, records, 1, record)
		assert.Equal(t, [2]string{want, "0000:3b:00.0 71 a.out"}, [2]string{records[0].Message, who(records[0])})
	}
	assert.Len(t, read(t, want+strings.Replace(want, "43", "31", 1)), 2)
}

func TestRandomBytesAreRefused(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	for _, size := range []int{200, 4096, 1 << 20} {
		data := make([]byte, size)
		_, _ = random.Read(data)
		_, err := Read(bytes.NewReader(data))
		assert.ErrorIs(t, err, errNotText, size)
	}
	assert.Empty(t, read(t, "\x1b[1mDear diary,\x1b[0m\a\r\n\tno GPU today, на жаль.\f"))
}
