package cpython

type program struct{}
