// Package pytestwatch is the timer of the pytest plugin in python/. It runs as
// a process of its own beside each pytest process, so that it fires whatever
// the interpreter is doing.
//
// The two exchange lines of JSON over a socket. The plugin arms the watcher for
// each phase of a test and disarms it afterwards, and waits for no answer. At a
// deadline the watcher takes the report, signals pytest, and ends the test's
// children. The plugin collects the report when it is signalled, and whenever it
// finds that its disarming came after the deadline. Both read the same clock, so
// a report never outlasts the phase that earned it.
//
// If nobody collects it, the watcher leaves it in a file and ends that pytest.
// xdist's controller or pytest-forked's parent then fails the test from the
// file. A pytest that has neither executes itself anew on a signal, and does so.
package pytestwatch
