//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// longRow is how long a row may take without a word, since a table is printed only when it is whole.
const longRow = 3 * time.Second

// column holds the times of one size, or of one plugin.
type column struct {
	name  string
	rows  []string
	cells map[string]*cell
	// cpu returns the processor time that is to be counted, so far.
	cpu func() time.Duration
	// settle keeps a row from paying for what the last one left behind.
	settle func()
}

type cell struct {
	walls []time.Duration
	cpu   time.Duration
}

func newColumn(name string) *column {
	return &column{name: name, cells: map[string]*cell{}, settle: func() {}}
}

// each times step for every number below count, one at a time.
func (c *column) each(row string, count int, step func(i int)) {
	if c.cells[row] == nil {
		c.rows, c.cells[row] = append(c.rows, row), &cell{}
	}
	c.settle()
	times, before, began := c.cells[row], c.cpu(), time.Now()
	for i := range count {
		start := time.Now()
		step(i)
		times.walls = append(times.walls, time.Since(start))
	}
	times.cpu += c.cpu() - before
	if took := time.Since(began); took > longRow {
		fmt.Fprintf(os.Stderr, "%s (%s) took %s\n", row, c.name, took.Round(time.Second))
	}
}

func (c *column) repeat(row string, count int, step func()) { c.each(row, count, func(int) { step() }) }

func (c *column) once(row string, step func()) { c.repeat(row, 1, step) }

// figures returns the median wall time and the mean processor time, in milliseconds.
func (c *cell) figures() (wall, cpu float64) {
	sorted, n := slices.Sorted(slices.Values(c.walls)), len(c.walls)
	return (sorted[(n-1)/2] + sorted[n/2]).Seconds() * 500, c.cpu.Seconds() * 1000 / float64(n)
}

// print writes the first column's rows, with the last column's wall time over the first's.
func (r *run) print(title string, columns ...*column) {
	w := tabwriter.NewWriter(r.out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s\nmilliseconds", title)
	for _, c := range columns {
		fmt.Fprintf(w, "\t%s\tprocessor", c.name)
	}
	fmt.Fprintln(w, "\tratio")
	for _, row := range columns[0].rows {
		fmt.Fprint(w, row)
		var walls []float64
		for _, c := range columns {
			wall, cpu := c.cells[row].figures()
			walls = append(walls, wall)
			fmt.Fprintf(w, "\t%.2f\t%.2f", wall, cpu)
		}
		fmt.Fprintf(w, "\t%.1f\n", walls[len(walls)-1]/walls[0])
	}
	fmt.Fprintln(w)
	check(w.Flush())
}

// twice gives work a new plugin at a size, and another at ten times it.
func (r *run) twice(title string, flags []string, size int, work func(p *plugin, size int)) {
	var columns []*column
	for _, size := range []int{size, growth * size} {
		columns = append(columns, newColumn(fmt.Sprint(size)))
		r.withPlugin(flags, columns[len(columns)-1], func(p *plugin) { work(p, size) })
	}
	r.print(title, columns...)
}
