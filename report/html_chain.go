package report

import (
	"slices"
	"unicode/utf8"
)

// The wait chain is a column of boxes. A wait for a neighbour is a straight
// arrow, and any other wait, such as the one that closes a cycle, loops round the left.
const (
	chainMaxLinks = 32
	chainMaxLabel = 48 // characters
	chainChar     = 8  // pixels, like all below
	chainBox      = 36
	chainStep     = 92
	chainLane     = 14
	chainMargin   = 8
)

type chainNode struct {
	label string
	// object marks something that is waited for and that no known thread holds.
	object bool
}

type chainEdge struct {
	from, to int
	label    string
	inferred bool
}

type chainGraph struct {
	nodes []chainNode
	edges []chainEdge
}

func newChainGraph(links []Link) chainGraph {
	var g chainGraph
	place := func(n chainNode) int {
		if !slices.Contains(g.nodes, n) {
			g.nodes = append(g.nodes, n)
		}
		return slices.Index(g.nodes, n)
	}
	for _, link := range links {
		from := place(chainNode{label: link.Waiter})
		switch {
		case link.Holder != "":
			g.edges = append(g.edges, chainEdge{from, place(chainNode{label: link.Holder}), chainLabel(link.Object), link.Inferred})
		case link.Object != "":
			g.edges = append(g.edges, chainEdge{from, place(chainNode{link.Object, true}), "", false})
		}
	}
	return g
}

func (g chainGraph) straight(e chainEdge) bool {
	if e.to == e.from-1 {
		return !slices.ContainsFunc(g.edges, func(back chainEdge) bool { return back.from == e.to && back.to == e.from })
	}
	return e.to == e.from+1
}

// inCycle reports whether the waits lead from the edge's end back to its start.
func (g chainGraph) inCycle(e chainEdge) bool {
	reached := []int{e.to}
	for i := 0; i < len(reached); i++ {
		for _, next := range g.edges {
			if next.from == reached[i] && !slices.Contains(reached, next.to) {
				reached = append(reached, next.to)
			}
		}
	}
	return slices.Contains(reached, e.from)
}

func (p htmlPage) chain(links []Link) {
	if len(links) == 0 {
		return
	}
	p.printf(`<h2>Who waits for whom</h2><div class="chain">`)
	p.drawChain(newChainGraph(links[:min(len(links), chainMaxLinks)]))
	p.printf("<ol>")
	for _, link := range links {
		p.printf("<li><b>%s</b> %s", link.Waiter, link.Text)
		if link.Inferred {
			p.printf(" <small>inferred: %s</small>", link.Evidence)
		} else if link.Evidence != "" {
			p.printf(" <small>read: %s</small>", link.Evidence)
		}
		p.printf("</li>")
	}
	p.printf("</ol></div>\n")
}

func (p htmlPage) drawChain(g chainGraph) {
	var box, loopLabel, straightLabel int
	var lanes []int // the nodes at which loops end
	for _, n := range g.nodes {
		box = max(box, chainWidth(chainLabel(n.label))+32)
	}
	for _, e := range g.edges {
		if g.straight(e) {
			straightLabel = max(straightLabel, chainWidth(e.label)+12)
			continue
		}
		loopLabel = max(loopLabel, chainWidth(e.label)+24, 40)
		if !slices.Contains(lanes, e.to) {
			lanes = append(lanes, e.to)
		}
	}
	left := chainMargin + len(lanes)*chainLane + loopLabel
	middle := left + box/2
	width := max(left+box, middle+straightLabel) + chainMargin
	height := (len(g.nodes)-1)*chainStep + chainBox + 4*chainMargin
	top := func(node int) int { return chainMargin + node*chainStep }

	p.printf(`<svg role="img" aria-label="The wait chain" width="%d" viewBox="0 0 %d %d">`+"\n", width, width, height)
	cyclic := make([]bool, len(g.nodes))
	for _, e := range g.edges {
		class := "edge"
		if g.inCycle(e) {
			class, cyclic[e.from] = "edge cycle", true
		}
		p.printf(`<g class="%s">`, class+htmlIf(e.inferred, " inferred"))
		switch {
		case !g.straight(e):
			// A loop leaves low and arrives high, so that a wait for oneself is a loop too.
			x, from, to := chainMargin+slices.Index(lanes, e.to)*chainLane, top(e.from)+chainBox-8, top(e.to)+8
			turn := 10
			if to < from {
				turn = -turn
			}
			p.printf(`<path d="M%d %dH%dq-10 0 -10 %dV%dq0 %d 10 %dH%d"/>`, left, from, x+10, turn, to-turn, turn, turn, left-9)
			p.printf(`<path class="head" d="M%d %dl-10 -5v10z"/>`, left, to)
			p.printf(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-10, from+18, e.label)
		case e.to > e.from:
			p.printf(`<path d="M%d %dV%d"/><path class="head" d="M%d %dl-5 -10h10z"/>`, middle, top(e.from)+chainBox, top(e.to)-9, middle, top(e.to))
			p.printf(`<text x="%d" y="%d">%s</text>`, middle+10, top(e.to)-26, e.label)
		default:
			p.printf(`<path d="M%d %dV%d"/><path class="head" d="M%d %dl-5 10h10z"/>`, middle, top(e.from), top(e.to)+chainBox+9, middle, top(e.to)+chainBox)
			p.printf(`<text x="%d" y="%d">%s</text>`, middle+10, top(e.from)-20, e.label)
		}
		p.printf("</g>\n")
	}
	for i, n := range g.nodes {
		class := "node"
		if n.object {
			class += " object"
		} else if cyclic[i] {
			class += " cycle"
		}
		p.printf(`<g class="%s"><rect x="%d" y="%d" width="%d" height="%d" rx="8"/>`, class, left, top(i), box, chainBox)
		p.printf(`<text x="%d" y="%d" text-anchor="middle">%s</text></g>`+"\n", middle, top(i)+chainBox/2+5, chainLabel(n.label))
	}
	p.printf("</svg>")
}

func chainLabel(s string) string {
	if runes := []rune(s); len(runes) > chainMaxLabel {
		return string(runes[:chainMaxLabel-1]) + "…"
	}
	return s
}

func chainWidth(label string) int { return utf8.RuneCountInString(label) * chainChar }
