/* A second file of one program that includes the header, twice and with no feature macro. */
#include "../hangwatch.h"
#include "../hangwatch.h"

void arm_elsewhere(void);
void arm_elsewhere(void) { hangwatch_alarm(60); }
