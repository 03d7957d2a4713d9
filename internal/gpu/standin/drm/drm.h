// All that linux/kfd_ioctl.h needs of this header, which few systems have installed.
#include <linux/types.h>
