#include "textflag.h"

// func cloneAndExit(flags uintptr) (result int)
TEXT ·cloneAndExit(SB), NOSPLIT|NOFRAME, $0-16
	MOVQ flags+0(FP), DI
	XORL SI, SI
	MOVL $56, AX // clone
	SYSCALL
	TESTQ AX, AX
	JZ   child
	MOVQ AX, result+8(FP)
	RET

child:
	XORL DI, DI
	MOVL $60, AX // exit
	SYSCALL
	JMP  child
