package status

import (
	"fmt"
	"strings"
	"sync/atomic"
)

// Progress says what Collect is waiting for. It may be read at any time.
type Progress struct{ plugins, stores, claims steps }

type steps struct{ done, all atomic.Int64 }

func (p *Progress) String() string {
	var waiting []string
	add := func(s *steps, what string) {
		if done, all := s.done.Load(), s.all.Load(); done < all {
			waiting = append(waiting, fmt.Sprintf("%d of %d %s", done, all, what))
		}
	}
	add(&p.plugins, "plugins have answered")
	add(&p.stores, "stores listed")
	add(&p.claims, "claims read")
	if len(waiting) == 0 {
		return "Asking Nomad and Consul"
	}
	return strings.Join(waiting, ", ")
}

// counted is Each, with its items counted in s.
func counted[T any](s *steps, items []T, f func(T)) {
	s.all.Add(int64(len(items)))
	Each(items, func(item T) {
		defer s.done.Add(1)
		f(item)
	})
}
