package cpython

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// maxLocals bounds the variables of one frame, and maxLocalFrames the innermost frames of a thread that get any.
	maxLocals      = 24
	maxLocalFrames = 64
	// maxShownText bounds a string's characters, and maxShownItems the members of a container.
	maxShownText  = 120
	maxShownItems = 4
)

// ReadLocals reads the variables of every thread's frames, and of the tasks', for [Thread.Locals].
func (in *Interpreter) ReadLocals(mem *memory.Cache, tasks []Task) {
	r := newReader(mem, in.layout)
	read := func(t *Thread) {
		for i := range t.calls[:min(len(t.calls), maxLocalFrames)] {
			// A thread that runs may have left the call since.
			if c := &t.calls[i]; r.word(c.addr+r.frame.code)&^referenceTags == c.code {
				c.locals = r.locals(r.scopeOf(c.frame))
			}
		}
	}
	for _, t := range in.Threads {
		read(t)
	}
	for _, task := range tasks {
		read(task.Stack)
	}
}

// Locals returns the variables of the user's frames among merged, which [Thread.Merge] returned.
func (t *Thread) Locals(merged []report.Frame) (locals []report.Local) {
	if t == nil {
		return nil
	}
	calls := t.calls
	for i, f := range merged {
		if f.Language != "python" || len(calls) == 0 {
			continue
		}
		for _, local := range calls[0].locals {
			if local.Frame = i; f.User {
				locals = append(locals, local)
			}
		}
		calls = calls[1:]
	}
	return locals
}

func (r *reader) locals(sc *scope) (locals []report.Local) {
	add := func(name string, value uint64) {
		known := slices.ContainsFunc(locals, func(l report.Local) bool { return l.Name == name })
		// A comprehension's own variable is called ".0".
		if r.typeOf(value) != "" && !known && len(locals) < maxLocals && !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, "@") {
			locals = append(locals, report.Local{Name: name, Value: r.show(value, true)})
		}
	}
	for i, value := range sc.values {
		add(sc.variables[i], value)
	}
	if strings.HasSuffix(sc.place, ".<module>") { // its variables are globals
		for key, value := range r.entries(sc.globals, maxVariables) {
			c := r.classOf(value)
			if isCode := c.flags&flagType != 0 || c.is("module", "function", "builtin_function_or_method"); !isCode && !strings.HasPrefix(r.name(key), "__") {
				add(r.name(key), value)
			}
		}
	}
	return locals
}

// show spells a value much as repr would, but runs none of its code. Only an outer container shows members.
func (r *reader) show(object uint64, outer bool) string {
	c := r.classOf(object)
	switch c.name {
	case "NoneType":
		return "None"
	case "bool":
		if r.natural(object) == 0 {
			return "False"
		}
		return "True"
	case "int":
		if n, negative, ok := r.integer(object); negative {
			return "-" + strconv.FormatUint(n, 10)
		} else if ok {
			return strconv.FormatUint(n, 10)
		}
	case "float":
		n, _ := r.number(object)
		text := strconv.FormatFloat(n, 'g', -1, 64)
		if !strings.ContainsAny(text, ".eNI") {
			text += ".0"
		}
		return text
	case "str", "bytes":
		return r.showText(object, c.name)
	case "list", "tuple", "dict":
		return r.showContainer(object, c.name, outer)
	case "function":
		return "<function " + r.callableName(object) + ">"
	}
	switch {
	case c.flags&flagType != 0:
		return "<class " + r.classAt(object).shortName() + ">"
	case c.is("enum.Enum"):
		return c.name + "." + r.text(r.attribute(object, "_name_"))
	case c.is("pathlib.PurePath", "pathlib._local.PurePath"):
		if path := r.attribute(object, "_str"); r.typeOf(path) == "str" { // kept once the path was used
			return c.name + "(" + r.showText(path, "str") + ")"
		}
	}
	return "<" + c.shortName() + ">"
}

// showText puts the mark of a cut right after the text, where redaction looks for it.
func (r *reader) showText(object uint64, typ string) string {
	at, width := r.content(object)
	if width == 0 {
		return "<" + typ + ">"
	}
	size := r.size(object)
	text, prefix := r.bytes(at, min(size, maxShownText)*width), "b"
	if typ == "str" {
		text, prefix = []byte(decodeText(text, width)), ""
	}
	quoted := strconv.Quote(string(text))
	quoted = strings.NewReplacer(`\\`, `\\`, `\"`, `"`, `'`, `\'`).Replace(quoted[1 : len(quoted)-1])
	if size > maxShownText {
		quoted += "…"
	}
	return prefix + "'" + quoted + "'"
}

func (r *reader) showContainer(object uint64, typ string, outer bool) string {
	size := r.size(object)
	if !outer && size > 0 {
		return fmt.Sprintf("<%s of %d>", typ, size)
	}
	var members []string
	if typ == "dict" {
		for key, value := range r.entries(object, maxShownItems) {
			members = append(members, r.show(key, false)+": "+r.show(value, false))
		}
	} else {
		for _, item := range r.items(object, maxShownItems) {
			members = append(members, r.show(item, false))
		}
	}
	if more := size - uint64(len(members)); more > 0 {
		members = append(members, fmt.Sprintf("<%d more>", more))
	}
	text := strings.Join(members, ", ")
	switch {
	case typ == "dict":
		return "{" + text + "}"
	case typ == "list":
		return "[" + text + "]"
	case size == 1:
		return "(" + text + ",)"
	}
	return "(" + text + ")"
}
