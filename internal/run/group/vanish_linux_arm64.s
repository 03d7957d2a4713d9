#include "textflag.h"

// func cloneAndExit(flags uintptr) (result int)
TEXT ·cloneAndExit(SB), NOSPLIT|NOFRAME, $0-16
	MOVD flags+0(FP), R0
	MOVD $0, R1
	MOVD $220, R8 // clone
	SVC
	CBZ  R0, child
	MOVD R0, result+8(FP)
	RET

child:
	MOVD $0, R0
	MOVD $93, R8 // exit
	SVC
	B    child
