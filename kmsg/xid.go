package kmsg

import (
	"fmt"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

const offTheBus = "The GPU has fallen off the PCIe bus; check its power, cooling and seating, and restart the machine."

// xids gives the usual cause of each of NVIDIA's error numbers.
var xids = [...]struct {
	number      int
	blame       report.Blame
	harmless    bool
	explanation string
}{
	{8, either, false, "The GPU stopped processing, often because a display's watchdog ended a long kernel."},
	{11, either, false, "The GPU received an invalid or corrupt command stream."},
	{13, program, false, "A kernel raised an exception, such as an address out of range or an illegal instruction."},
	{25, either, false, "The GPU received an illegal command stream."},
	{31, program, false, "A kernel or a copy used an address that is not mapped, usually through a bad pointer or index."},
	{32, either, false, "The command stream reached the GPU corrupted, by the program or by a poor PCIe link."},
	{38, machine, false, "The driver's firmware reported an error."},
	{43, program, false, "The GPU stopped a program's channel after its fault, and is itself healthy."},
	{44, either, false, "The graphics engine faulted while it switched between contexts."},
	{45, either, true, "The driver cleaned up a channel after its process was killed, or after an earlier error."},
	{46, machine, false, "The GPU stopped processing and timed out."},
	{48, machine, false, "GPU memory had a double-bit error that ECC could not correct; the GPU needs a reset."},
	{54, machine, false, "The GPU's auxiliary power is not connected."},
	{56, either, true, "The display engine reported an error, which does not concern compute work."},
	{61, machine, false, "A micro-controller in the GPU hit a breakpoint or a warning."},
	{62, machine, false, "A micro-controller in the GPU halted; the GPU needs a reset."},
	{63, machine, true, "The GPU noted a bad memory row or page, to be set aside at its next reset."},
	{64, machine, false, "The GPU failed to set a bad memory row or page aside, and may need replacing."},
	{68, either, false, "The video decoder raised an exception."},
	{69, either, false, "The graphics engine refused a command as illegal."},
	{74, machine, false, "An NVLink connection failed."},
	{79, machine, false, offTheBus},
	{92, machine, true, "GPU memory is having many single-bit errors, all corrected."},
	{93, machine, true, "The GPU's InfoROM was written more often than it should be, which stops no work."},
	{94, machine, false, "GPU memory had an uncorrectable error, contained to the program that used it, which must be restarted."},
	{95, machine, false, "GPU memory had an uncorrectable error that was not contained; the GPU needs a reset."},
	{109, either, false, "The GPU timed out switching contexts: a kernel that cannot be preempted, or a driver fault."},
	{110, machine, false, "The GPU reported a security fault and needs a cold reset."},
	{119, machine, false, "The GPU's GSP firmware did not answer in time; the GPU needs a reset."},
	{120, machine, false, "The GPU's GSP firmware failed; the GPU needs a reset."},
	{121, machine, true, "An error on the link between the CPU and the GPU was corrected."},
	{137, program, false, "A kernel made an illegal access to a peer's memory over NVLink."},
	{140, machine, false, "GPU memory had an ECC error from which the driver could not recover; the GPU needs a reset."},
	{143, machine, false, "The GPU failed to initialize."},
	{144, machine, false, "NVLink reported an error in its SAW unit."},
	{145, machine, false, "NVLink reported an error in its RLW unit."},
	{146, machine, false, "NVLink reported an error in its TLW unit."},
	{147, machine, false, "NVLink reported an error in its TREX unit."},
	{148, machine, false, "NVLink reported an error in its power control."},
	{149, machine, false, "NVLink reported a network error, such as a link that went down."},
	{150, machine, false, "NVLink reported an error in its management engine."},
	{154, either, false, "The driver names the recovery that an earlier error calls for, such as a reset or a reboot."},
	{155, machine, false, "An NVLink connection was taken down by software."},
	{156, machine, true, "The GPU noted a faulty unit, to be set aside at its next reset."},
	{157, machine, false, "The GPU failed to set a faulty unit aside, and may need replacing."},
	{158, machine, false, "The GPU timed out fatally and needs a reset."},
	{171, machine, false, "The GPU's DRAM had an uncorrectable error."},
	{172, machine, false, "The GPU's SRAM had an uncorrectable error."},
}

const xidOpening = "NVRM: Xid ("

// cutAtXid splits a record before or after an Xid. The driver prints some text
// with no newline, and the kernel then joins it to the next message.
func cutAtXid(message string) (first, rest string) {
	next := xidOpening
	if strings.HasPrefix(message, xidOpening) {
		next = "NVRM: "
	}
	i := strings.Index(message[1:], next)
	if i < 0 {
		return message, ""
	}
	return strings.TrimSpace(message[:1+i]), message[1+i:]
}

// xidSignature explains a message such as "NVRM: Xid (PCI:0000:0a:00): 31, ...".
func xidSignature(message, words string, from origin) (signature, bool) {
	if from != fromNVIDIA {
		return signature{}, false
	}
	before, rest, _ := strings.Cut(message, "Xid (")
	_, rest, _ = strings.Cut(rest, "):")
	number := leadingNumber(strings.TrimSpace(rest))
	if number == 0 {
		return signature{}, false
	}
	s := signature{class: xid, blame: either}
	nonFatal := strings.Contains(words, " nonfatal ") || strings.Contains(words, " non fatal ")
	if strings.HasSuffix(before, "S") {
		s.blame, s.harmless = machine, nonFatal
		s.explanation = fmt.Sprintf("An NVSwitch between the GPUs reported error %d.", number)
		return s, true
	}
	if _, action, _ := strings.Cut(words, " to "); number == 154 && strings.HasPrefix(action, "0x0 ") {
		s.harmless, s.effect, s.explanation = true, clearsDevice, "The GPU no longer needs any recovery."
		return s, true
	}
	for _, known := range &xids {
		if known.number == number {
			s.blame, s.explanation = known.blame, known.explanation
			minorLinkError := nonFatal && 144 <= number && number <= 150
			s.harmless = known.harmless || minorLinkError
			return s, true
		}
	}
	s.explanation = fmt.Sprintf("NVIDIA's driver reported error %d; its Xid catalog has the meaning.", number)
	return s, true
}
