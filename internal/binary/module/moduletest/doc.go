// Package moduletest gives tests the address spaces of real processes and files.
package moduletest
