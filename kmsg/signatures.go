package kmsg

import "github.com/hangwatch/hangwatch/report"

// The classes of record.
const (
	firmware    = "firmware"
	ringTimeout = "ring-timeout"
	pageFault   = "page-fault"
	reset       = "reset"
	ras         = "ras"
	xid         = "xid"
	exception   = "exception"
	queue       = "queue"
	driver      = "driver"
	hungTask    = "hung-task"
	oom         = "oom"
)

var classes = [...]string{firmware, ringTimeout, pageFault, reset, ras, xid, exception, queue, driver, hungTask, oom}

const (
	program = report.BlameProgram
	machine = report.BlameMachine
	either  = report.BlameUnknown
)

// A signature is a kind of message. In each table the first that matches wins,
// so one without a class keeps a benign line from the broader ones below it.
type signature struct {
	// The message's words must fit the [pattern] match, and also the second if there is one.
	match, and  string
	class       string
	blame       report.Blame
	harmless    bool
	effect      effect
	explanation string
}

const failed = "fail*|error|errors|timeout|timedout|time out|timed out|no response|not respond*|unresponsive|hang|hung|" +
	"unable to|cannot|can t|couldn t|could not|stuck"

var amdSignatures = []signature{
	// Lines that say something about earlier ones.
	{match: "process information", effect: namesProcess},
	{match: "initialized amdgpu", effect: startsDevice},

	// Lines of a healthy machine.
	{match: "uses vm inv eng|optional|securedisplay|secure display|hdcp|runtime pm|runtime database|if version|" +
		"ras initialized|reset method|supported reset|lockup_timeout|reg_wait|flip_done|edid|backlight"},
	{match: "*_ta bin|*_cap bin|*_mes_2 bin|*_kicker bin|*_dmcu bin|ip_discovery bin|isp_*|umsch_*|vpe_*", and: "firmware",
		class: firmware, blame: machine, harmless: true, explanation: "A firmware file is missing that compute work does not need."},
	{match: "psp gfx command ... status is 0x0", class: firmware, blame: machine, explanation: pspFailed},
	{match: "load_ta|unload_ta|invoke_cmd|unknown cmd|ta ucode|rap ta|dtm ta|asd ta", and: failed,
		class: firmware, blame: machine, harmless: true, explanation: "The GPU's security processor refused an optional service, as many do at boot."},

	// Exceptions of a wave or of a command stream. Types 1 and 2 are an illegal instruction and a memory violation, 0 and 3 errors of the hardware's checks.
	{match: "sq_intr error", and: "type 1|err_type 1", class: exception, blame: program, explanation: "A wave of a GPU kernel met an illegal instruction."},
	{match: "sq_intr error", and: "type 2|err_type 2", class: exception, blame: program, explanation: "A wave of a GPU kernel made an illegal memory access."},
	{match: "sq_intr error", class: exception, blame: either, explanation: "A wave of a GPU kernel stopped at an error, which may be one of ECC."},
	{match: "illegal ... command stream|bad opcode", class: exception, blame: either,
		explanation: "The GPU was sent a command that it must refuse, by a faulty program or runtime."},

	// Queues.
	{match: "oversubscribed|over subscribed", class: queue, blame: either, harmless: true,
		explanation: "The processes on this GPU have more queues than it has slots, so they take turns and all run slowly."},
	{match: "freeing queue vital buffer", class: queue, blame: program, harmless: true,
		explanation: "A process unmapped memory that one of its queues needs, which stops that queue. It is common at exit."},
	{match: "no more ... queue*|no more vmid|dqm create queue|create new usermode queue|cannot open more queues|over subscription is not allowed|" +
		"failed to create ... queue|fail* ... alloc* ... doorbell*|no doorbells available|mapping error too many", class: queue, blame: either,
		explanation: "The driver refused a new queue, usually because this or other processes hold all that the GPU has."},
	{match: "queues reset on process", class: reset, blame: program, effect: resetsQueue, explanation: queueReset},
	{match: "queue id ... is reset", class: reset, blame: program, effect: resetsQueue, explanation: queueReset},
	{match: "exceeds resident system memory limit", class: oom, blame: either,
		explanation: "The driver refused to map more of the host's memory for the GPUs."},

	// Page faults.
	{match: "io_page_fault", class: pageFault, blame: either,
		explanation: "The IOMMU refused the GPU an access to host memory, through a stale pointer or a wrong IOMMU setting."},
	{match: "page fault ... vmid 0|vm fault ... vmid 0", class: pageFault, blame: either,
		explanation: "The GPU used a bad address in the driver's own address space (vmid 0), which no program's kernel runs in."},
	{match: "page fault|vm fault detected|gpu fault detected|vmc page fault", class: pageFault, blame: program, explanation: badAddress},
	{match: "*protection_fault_status*|*protection_fault_addr*|vm fault|in page starting at address|at page ... from",
		class: pageFault, blame: program, effect: addsDetail, explanation: badAddress},
	{match: "process ... pid ... thread", effect: namesProcess},

	// Rings.
	{match: "ring ... timeout ... soft recovered", class: ringTimeout, blame: either, harmless: true,
		explanation: "A job ran past the driver's time limit and was killed; the GPU went on without a reset."},
	{match: "fence fallback timer expired", class: ringTimeout, blame: machine, harmless: true,
		explanation: "The GPU finished a job but its interrupt did not arrive, so the driver noticed late."},
	{match: "ring ... test failed|ib test failed|ib ring test failed|ib test timed out|ring ... test timed out", class: ringTimeout, blame: machine,
		explanation: "A ring did not run the driver's own test job, so that engine of the GPU is not working."},
	{match: "ring ... timeout ... signaled|ring ... timeout ... emitted|amdgpu_job_timedout ... timeout", class: ringTimeout, blame: either, explanation: ringStuck},

	// Firmware errors that mention a reset.
	{match: "mes ... unrecoverable|mes ring buffer is full|mes failed|mes ... failed to respon*", class: firmware, blame: machine, explanation: mesStuck},
	{match: "cp might be in an unrecoverable state", class: firmware, blame: machine, explanation: queuesStuck},

	// Hardware errors.
	{match: "0 uncorrectable hardware error*|0 new uncorrectable", and: "block",
		class: ras, blame: machine, harmless: true, explanation: "The driver counted the GPU's uncorrectable errors and found none."},
	{match: "uncorrectable|uncorrected|errevent_athub_interrupt|poison consumption|poison is consumed|ras poison|ras ... fatal error|" +
		"ecc error irq|double bit|fatal ... ecc",
		class: ras, blame: machine, explanation: "The GPU had a hardware error that it could not correct; results may be wrong, and it needs a reset."},
	{match: "bad page* ... threshold|bad page* ... exceed*|rma|retire the card|gpu is retired", class: ras, blame: machine,
		explanation: "The GPU has retired about as many bad memory pages as it may, and should be replaced."},
	{match: "correctable|corrected", and: "error*", class: ras, blame: machine, harmless: true,
		explanation: "The GPU corrected a hardware error; only a growing count is a concern."},
	{match: "deferred hardware error*|poison is created|poison creation|bad page*|hardware error", class: ras, blame: machine, harmless: true,
		explanation: "The GPU logged a hardware error or set bad memory aside, which stops no work by itself."},
	{match: "pci error|device lost from bus|aer can t recover", class: ras, blame: machine, explanation: busError},
	{match: "xgmi|wafl", and: failed + "|link down|is down", class: ras, blame: machine, explanation: "A link between the GPUs (XGMI) failed."},
	{match: "ctf|critical temperature", class: ras, blame: machine, explanation: "The GPU overheated, and is shut down."},
	{match: "gpu is throttled|thermal throttling", class: ras, blame: machine, harmless: true, explanation: "The GPU runs slowly to keep within its limits of heat or power."},

	// Resets.
	{match: "gpu reset ... succeeded|gpu recovery succe*", class: reset, blame: either, harmless: true, effect: clearsDevice,
		explanation: "The GPU was reset and works again; the work that was on it is lost."},
	{match: "ring ... reset succe*|recovered through reset|no recovery needed", class: reset, blame: either, harmless: true, effect: clearsRing,
		explanation: "A stuck ring was reset and works again; the job that was on it is lost."},
	{match: "ring ... reset fail*", class: reset, blame: either,
		explanation: "Resetting one ring did not help, so the driver will reset the whole GPU."},
	{match: "reset ... fail*|gpu reset end with ret|fail* ... reset|recovery failed|gpu recovery disabled|device wedged", class: reset, blame: machine,
		explanation: "The driver could not reset the GPU, which may stay unusable until the machine is restarted."},
	{match: "vram is lost", class: reset, blame: either,
		explanation: "A reset wiped the GPU's memory, so every program that was using it has lost its data."},
	{match: "reset|resetting|softreset|gpu recovery", class: reset, blame: either,
		explanation: "The driver is resetting the GPU or a part of it after a hang or an error, which ends the work on it."},

	// Firmware.
	{match: "firmware load|load ... firmware|firmware ... load|request ... firmware|validate firmware", and: failed, class: firmware, blame: machine,
		explanation: firmwareMissing},
	{match: "dmcub|dmub|dmcu", and: failed, class: firmware, blame: either, harmless: true,
		explanation: "The firmware of the display controller failed, which freezes screens but seldom stops compute work."},
	{match: "mes|mes_v1*|amdgpu_mes_*", and: failed, class: firmware, blame: machine, explanation: mesStuck},
	{match: "not done with your previous|smu may be not in the right state|smu ... very unhappy|smu response|smu unknown command|" +
		"failed to send message|" +
		"last message was failed|failed to send pre message|is timeout no response|failed to disable gfxoff|failed to enable gfxoff",
		class: firmware, blame: machine, explanation: smuStuck},
	{match: "smu|smc|pmfw|powerplay", and: failed, class: firmware, blame: machine, explanation: smuStuck},
	{match: "psp|psp_*|ucode|microcode|rlc|imu|firmware", and: failed, class: firmware, blame: machine, explanation: pspFailed},
	{match: "qcm fence|preempt*|hiq|kiq|kcq|kgq|hqd|mec|halt cp|runlist", and: failed, class: firmware, blame: machine, explanation: queuesStuck},
	{match: "failed to evict ... queue*|failed to restore ... queue*|failed to remove ... queue*|failed to unmap ... queue*|" +
		"failed to destroy ... queue*|destroy queue ... failed|failed to suspend process|failed to resume kfd|" +
		"failed to suspend all|failed to quiesce kfd|failed to add hardware queue|timeout waiting for vm flush|failed to write reg ... wait reg",
		class: firmware, blame: machine, explanation: queuesStuck},
	{match: "fatal error during gpu init|hw_init of ip block ... failed|resume of ip block ... failed|atombios stuck", class: firmware, blame: machine,
		explanation: "The driver could not start the GPU, which is unusable."},

	{match: "ring ... timeout|ring ... timed out", class: ringTimeout, blame: either, explanation: ringStuck},
}

const (
	badAddress      = "A GPU program used an address that is not mapped or not permitted, usually through a bad pointer or index."
	ringStuck       = "A job on one of the GPU's rings did not finish in time: a kernel that never ends, or a stuck GPU."
	mesStuck        = "The GPU's scheduler firmware (MES) stopped answering, so later launches can stall until the GPU is reset."
	smuStuck        = "The GPU's power management firmware (SMU) did not carry out a command; if it stays so, the GPU needs a reset."
	queuesStuck     = "The GPU's command processor did not switch its queues when asked, so later launches can stall until the GPU is reset."
	queueReset      = "One process's queue hung and was reset; the other queues on the GPU go on."
	pspFailed       = "The GPU's security processor or a microcode that it loads failed, so a part of the GPU may not be running."
	firmwareMissing = "The driver could not load a firmware file; linux-firmware may be missing or too old for this GPU."
	busError        = "The GPU's PCIe link failed; check its power, cooling and seating."
)

// nvidiaSignatures holds the errors that come without an Xid.
var nvidiaSignatures = []signature{
	{match: "fallen off the bus|lost from the bus|nv_err_gpu_is_lost", class: xid, blame: machine, explanation: offTheBus},
	{match: "rminitadapter failed", class: firmware, blame: machine, explanation: "The driver could not start the GPU, which is unusable."},
	{match: "rpcrecvpoll timedout|gsp rpc timeout|timeout ... rpc ... gsp|cannot initialize gsp|cannot proceed with booting gsp|" +
		"gsp timeout|heartbeat timed out|gsp ... crash*|gsp ... halted|gsp ... unresponsive|fsp ... timed out|fsp boot ... fail*|" +
		"firmware load ... failed", class: firmware, blame: machine,
		explanation: "The GPU's GSP firmware did not start or stopped answering, and the GPU needs a reset."},
	{match: "memory subsystem error|uncorrectable ... ecc|ecc ... uncorrectable|double bit", class: ras, blame: machine,
		explanation: "The GPU's memory system had an error that it could not correct, and the GPU needs a reset."},
	{match: "nvlink|knvlink*", and: "fail*|fatal|link down|is down", class: ras, blame: machine, explanation: "An NVLink connection failed, or did not come up."},
	{match: "global fatal error", class: driver, blame: machine, explanation: "The unified memory driver has given up, and the machine must be restarted."},
	{match: "api mismatch", class: driver, blame: machine,
		explanation: "The driver's library and its kernel module are of different versions, as after an update with no restart."},
	{match: "rc watchdog ... locked|error while waiting for gpu progress", class: ringTimeout, blame: either,
		explanation: "The GPU did not finish the driver's own work in time: a kernel that never ends, or a stuck GPU."},
	{match: "pcie bus error", and: "uncorrect*", class: ras, blame: machine, explanation: busError},
	{match: "pcie bus error", class: ras, blame: machine, harmless: true,
		explanation: "An error on the GPU's PCIe link was corrected; only a growing count is a concern."},
}

var coreSignatures = []signature{
	// The kernel's reports on itself. Their stacks say whether they concern a GPU's driver.
	{match: "soft lockup|hard lockup|self detected stall|detected stalls on cpus", class: hungTask, blame: machine, effect: opensLockup,
		explanation: "A CPU has been stuck in the kernel for many seconds."},
	{match: "bug unable to handle|bug kernel null pointer|unable to handle kernel|kernel bug at|oops|general protection fault|divide error|invalid opcode",
		effect: opensOops},
	{match: "end trace|warning cpu", effect: closesTrace},
	{match: "info task ... blocked|info task ... can t die", class: hungTask, blame: either,
		explanation: "A task has slept uninterruptibly in the kernel for a long time, usually on a stuck driver, disk or network file system."},
	{match: "invoked oom killer", class: oom, blame: either,
		explanation: "Memory ran out when this process asked for more; the one that is killed may be another."},
	{match: "memory cgroup out of memory|oom kill constraint constraint_memcg", class: oom, blame: program,
		explanation: "The container or job reached its memory limit, and the kernel killed a process in it."},
	{match: "out of memory ... kill*|killed process ... total vm|oom kill constraint|oom_reaper reaped", class: oom, blame: either,
		explanation: "Memory ran out, and the kernel killed a process to free some."},
	{match: "out of memory"}, // a driver's failed allocation
	{match: "linux version|boot|reboot", effect: clearsAll},
}
