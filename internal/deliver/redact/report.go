package redact

import (
	"reflect"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// Report redacts rep in place. It looks at every string, so a new field is
// covered by default. Slices of strings are replaced, not changed: the caller
// may have shared them, as [os/exec.Cmd.Args] is with Command.
func (r *Redactor) Report(rep *report.Report) {
	r.addCommand(rep.Command)
	for i := range rep.Processes {
		r.addCommand(rep.Processes[i].Argv)
	}
	w := walker{r, map[string]string{}, map[reflect.Type][]int{}}
	w.walk(reflect.ValueOf(rep))
}

// addCommand learns the secrets in a command line, whose words may hold spaces and quotes.
func (r *Redactor) addCommand(argv []string) {
	for i, word := range argv {
		if value := secretArgument(argv, i); value != "" {
			r.AddValue(value)
		} else {
			r.addCredentials(word)
		}
	}
}

// secretArgument returns the value of a secret flag or variable that ends argv[i], or "".
func secretArgument(argv []string, i int) string {
	isName := func(s string) bool { return !strings.ContainsAny(s, " \n/:=") && isSecretName(s) }
	word := argv[i]
	if name, value, ok := strings.Cut(word, "="); ok && isName(name) && !isScript(argv, i) {
		return value
	}
	if i == 0 || strings.HasPrefix(word, "-") || !strings.HasPrefix(argv[i-1], "-") {
		return ""
	}
	flag := argv[i-1]
	if strings.HasSuffix(argv[0], "curl") && slices.Contains([]string{"-u", "--user"}, flag) {
		_, password, _ := strings.Cut(word, ":")
		return password
	}
	if isName(flag) {
		return word
	}
	return ""
}

// isScript reports whether argv[i] is a shell's script, in which a variable's value ends at a space.
func isScript(argv []string, i int) bool {
	return i > 0 && slices.Contains([]string{"-c", "-ec", "-lc", "-xc"}, argv[i-1])
}

// fixedFields hold words of the kernel's or of hangwatch's own, which readers
// compare. A password such as "python" must not change them.
var fixedFields = []string{"Maps", "State", "Wchan", "Syscall", "KernelStack", "CapturedBy", "Class", "Signal", "Job", "Vendor", "SeenBy", "Fingerprint", "Flag"}

type walker struct {
	redactor *Redactor
	done     map[string]string // thousands of threads have a few names
	fields   map[reflect.Type][]int
}

// openFields returns the indexes of a struct's fields that may hold a secret.
func (w walker) openFields(t reflect.Type) []int {
	open, ok := w.fields[t]
	if !ok {
		for i := range t.NumField() {
			if !slices.Contains(fixedFields, t.Field(i).Name) {
				open = append(open, i)
			}
		}
		w.fields[t] = open
	}
	return open
}

func (w walker) text(text string) string {
	if len(text) < minLength {
		return text
	}
	redacted, ok := w.done[text]
	if !ok {
		redacted = w.redactor.Text(text)
		w.done[text] = redacted
	}
	return redacted
}

func (w walker) walk(v reflect.Value) {
	if v.Kind() == reflect.Pointer {
		if v.IsNil() {
			return
		}
		v = v.Elem()
	}
	isPlain := v.Kind() < reflect.Array // a number or a bool
	if isPlain || !v.CanSet() || w.walkKnown(v.Addr().Interface()) {
		return
	}
	switch v.Kind() {
	case reflect.Slice:
		for i := range v.Len() {
			w.walk(v.Index(i))
		}
	case reflect.Struct:
		for _, i := range w.openFields(v.Type()) {
			w.walk(v.Field(i))
		}
	default: // a named string is one of a fixed set
	}
}

// walkKnown handles the types that hold text, and reports whether p points at one.
func (w walker) walkKnown(p any) bool {
	switch p := p.(type) {
	case *string:
		*p = w.text(*p)
	case *[]string:
		*p = w.texts(*p)
	case *map[string]string:
		for name, value := range *p {
			(*p)[name] = w.named(name, value)
		}
	case *report.Local:
		p.Value = w.named(p.Name, p.Value)
	case *report.Frame:
		w.frame(p)
	case *[]report.Frame:
		for i := range *p {
			w.frame(&(*p)[i])
		}
	case *[]int, *[]report.Releaser: // long, and without text
	default:
		return false
	}
	return true
}

// frame keeps the names of code, which were fixed before the job had its secrets.
func (w walker) frame(f *report.Frame) {
	if f.Source != "" {
		f.Source = w.text(f.Source)
	}
}

func (w walker) texts(texts []string) []string {
	if !slices.ContainsFunc(texts, func(text string) bool { return w.text(text) != text }) {
		return texts
	}
	redacted := make([]string, len(texts))
	for i, text := range texts {
		redacted[i] = w.text(text)
	}
	return redacted
}

func (w walker) named(name, value string) string {
	if isSecretName(name) && !isSetting(value) {
		return Mark
	}
	return w.text(value)
}
