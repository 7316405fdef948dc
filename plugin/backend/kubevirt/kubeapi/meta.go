package kubeapi

import (
	"encoding/json"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// Meta is an object's metadata.
type Meta struct {
	Name            string            `json:"name,omitempty"`
	UID             string            `json:"uid,omitempty"`
	ResourceVersion string            `json:"resourceVersion,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
	Created         time.Time         `json:"creationTimestamp,omitzero"`
	Deleted         time.Time         `json:"deletionTimestamp,omitzero"`
}

// Bytes is a Kubernetes quantity, rounded up to a whole number.
type Bytes int64

// MarshalJSON writes the number as text, as quantities are.
func (b Bytes) MarshalJSON() ([]byte, error) { return json.Marshal(strconv.FormatInt(int64(b), 10)) }

var multipliers = map[string]string{
	"": "1", "n": "1e-9", "u": "1e-6", "m": "1e-3", "k": "1e3", "M": "1e6", "G": "1e9", "T": "1e12", "P": "1e15", "E": "1e18",
	"Ki": "0x1p10", "Mi": "0x1p20", "Gi": "0x1p30", "Ti": "0x1p40", "Pi": "0x1p50", "Ei": "0x1p60",
}

// UnmarshalJSON reads any spelling, such as 1073741824, "1Gi", "1.5G" or "1e9".
func (b *Bytes) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"`)
	if text == "null" {
		return nil
	}
	suffix := strings.TrimLeft(text, "+0123456789.")
	multiplier, known := multipliers[suffix]
	if _, err := strconv.ParseInt(suffix[min(1, len(suffix)):], 10, 8); !known && err == nil && (suffix[0] == 'e' || suffix[0] == 'E') {
		multiplier = "1" + suffix
	}
	number, isNumber := new(big.Rat).SetString(strings.TrimSuffix(text, suffix))
	factor, isFactor := new(big.Rat).SetString(multiplier)
	if isNumber && isFactor {
		whole, rest := new(big.Int).QuoRem(number.Mul(number, factor).Num(), number.Denom(), new(big.Int))
		if whole.Add(whole, big.NewInt(int64(rest.Sign()))).IsInt64() {
			*b = Bytes(whole.Int64())
			return nil
		}
	}
	return fmt.Errorf("%.40q is not a size", text)
}
