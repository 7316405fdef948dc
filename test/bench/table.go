//go:build linux

package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
	"time"
)

type row struct{ name, unit string }

type cell struct {
	row
	column string
}

// table collects samples, and prints each column's median, p99 and ratio to the first column.
type table struct {
	title   string
	columns []string
	rows    []row
	samples map[cell][]float64
}

func (b *bench) newTable(format string, args ...any) *table {
	t := &table{title: fmt.Sprintf(format, args...) + fmt.Sprintf("; %d rounds", b.rounds), samples: map[cell][]float64{}}
	for _, p := range b.plugins {
		t.columns = append(t.columns, p.name)
	}
	return t
}

func (t *table) add(r row, column string, value float64) {
	if !slices.Contains(t.rows, r) {
		t.rows = append(t.rows, r)
	}
	t.samples[cell{r, column}] = append(t.samples[cell{r, column}], value)
}

func (t *table) addTime(name, column string, took time.Duration) {
	t.add(row{name, "ms"}, column, took.Seconds()*1000)
}

func (t *table) sorted(r row, column string) []float64 {
	return slices.Sorted(slices.Values(t.samples[cell{r, column}]))
}

// median and p99 are NaN for a cell with no samples.
func (t *table) median(r row, column string) float64 {
	s := t.sorted(r, column)
	if len(s) == 0 {
		return math.NaN()
	}
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

// p99 goes by nearest rank, so with fewer than a hundred samples it is the largest.
func (t *table) p99(r row, column string) float64 {
	s := t.sorted(r, column)
	if len(s) == 0 {
		return math.NaN()
	}
	return s[(len(s)*99+99)/100-1]
}

func (t *table) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s\n", t.title)
	for i, column := range t.columns {
		fmt.Fprintf(w, "\t%s\tp99", column)
		if i > 0 {
			fmt.Fprint(w, "\tratio")
		}
	}
	for _, r := range t.rows {
		fmt.Fprintf(w, "\n%s (%s)", r.name, r.unit)
		for i, column := range t.columns {
			fmt.Fprintf(w, "\t%s\t%s", figure(t.median(r, column)), figure(t.p99(r, column)))
			if i > 0 {
				fmt.Fprintf(w, "\t%s", figure(t.median(r, column)/t.median(r, t.columns[0])))
			}
		}
	}
	fmt.Fprint(w, "\n\n")
	w.Flush()
}

func figure(v float64) string {
	switch {
	case math.IsNaN(v) || math.IsInf(v, 0):
		return "-"
	case v >= 100:
		return fmt.Sprintf("%.0f", v)
	case v >= 10:
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}
