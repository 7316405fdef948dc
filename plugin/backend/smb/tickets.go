package smb

import "encoding/binary"

// tickets is what Pannier needs to know of a Kerberos ticket cache.
type tickets struct {
	// principal is the realm and name of its owner, still encoded. It is empty if this is no cache of version 4.
	principal string
	// ends is when the last of its tickets does, in Unix time.
	ends uint32
}

// readTickets follows MIT's "Credential cache file format".
func readTickets(cache string) (t tickets) {
	r := &cacheReader{rest: cache}
	if r.take(2) != "\x05\x04" {
		return t
	}
	r.take(uint32(binary.BigEndian.Uint16([]byte(r.take(2) + "\x00\x00"))))
	if t.principal = r.principal(); r.short {
		return tickets{}
	}
	for !r.short {
		r.principal() // the client
		r.principal() // the server
		r.take(2)
		r.data() // the key
		r.take(8)
		ends := r.word()
		r.take(4 + 1 + 4)
		for range 2 { // addresses, and authorisation data
			for count := r.word(); count > 0 && !r.short; count-- {
				r.take(2)
				r.data()
			}
		}
		r.data() // the ticket
		if r.data(); !r.short {
			t.ends = max(t.ends, ends)
		}
	}
	return t
}

// cacheReader gives nothing once it has met the end.
type cacheReader struct {
	rest  string
	short bool
}

func (r *cacheReader) take(bytes uint32) (taken string) {
	if r.short = r.short || int64(bytes) > int64(len(r.rest)); !r.short {
		taken, r.rest = r.rest[:bytes], r.rest[bytes:]
	}
	return taken
}

func (r *cacheReader) word() uint32 {
	return binary.BigEndian.Uint32([]byte(r.take(4) + "\x00\x00\x00\x00"))
}

func (r *cacheReader) data() { r.take(r.word()) }

func (r *cacheReader) principal() string {
	r.take(4) // the name's type
	start := r.rest
	for parts := int64(r.word()) + 1; parts > 0 && !r.short; parts-- { // the realm, then each part of the name
		r.data()
	}
	return start[:len(start)-len(r.rest)]
}
