package status

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/pannier-csi/pannier/plugin/web"
)

const maxAnswer = 256 << 20

// A token goes to the plugin alone: through no proxy, and after no redirect.
var httpClient = &http.Client{
	Transport:     &http.Transport{},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// ParseAddr reads a plugin's address, given as host and port or as a URL.
func ParseAddr(text string) (string, error) {
	addr, _, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "http://"), "/")
	_, port, err := net.SplitHostPort(addr)
	if n, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil || n == 0 {
		return "", fmt.Errorf("%.80q is not a host and a port; give the plugin's --http-addr, such as 10.0.0.5:9809", text)
	}
	return addr, nil
}

func (i *Instance) get(ctx context.Context, path string, read func(*json.Decoder) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+i.Address+path, nil)
	if err != nil {
		return err
	}
	if i.token != "" {
		request.Header.Set("Authorization", "Bearer "+i.token)
	}
	response, err := httpClient.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
		first, _, _ := bytes.Cut(text, []byte("\n"))
		return fmt.Errorf("%s: %s", response.Status, first)
	}
	return read(json.NewDecoder(io.LimitReader(response.Body, maxAnswer)))
}

func (i *Instance) fetch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var report web.Report
	if err := i.get(ctx, "/status", func(d *json.Decoder) error { return d.Decode(&report) }); err != nil {
		return err
	}
	if report.State == "" || report.Mode == "" {
		return errors.New("what answers there is not Pannier")
	}
	i.Report = report
	return nil
}

// impostor reports whether what answered is not of the allocation that listed it.
func (i *Instance) impostor() bool {
	return i.Answered() && i.registrant != "" && i.AllocID != i.registrant
}

// report gets a plugin's report, and then its details if those take a token.
func (c *collector) report(ctx context.Context, i *Instance) error {
	if err := i.fetch(ctx); err != nil {
		return fmt.Errorf("no report from %s: %w", i.Address, err)
	}
	if i.Detailed || i.impostor() {
		return nil
	}
	err := errors.New("its details need a token; give the plugin --http-token-path and this command --token-path")
	if c.Token != "" && i.registrant == "" {
		i.token = c.Token
		if err = i.fetch(ctx); err == nil {
			return nil
		}
	}
	if i.AllocID == "" {
		return err
	}
	access, err := c.access(ctx, i.Identity)
	if err != nil {
		return fmt.Errorf("its details need the token in its allocation: %w", Explain(err))
	}
	// Whatever answered may have named another plugin's allocation, to be sent that one's token.
	i.Address = access.Address
	i.token = access.Token
	return i.fetch(ctx)
}

func (i *Instance) volumes(ctx context.Context, store string) (volumes []*Volume, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	err = i.get(ctx, "/status/volumes?store="+url.QueryEscape(store), func(decoder *json.Decoder) error {
		for {
			v := &Volume{PluginID: i.PluginID, InStore: true, From: i}
			if err := decoder.Decode(&v.Volume); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			volumes = append(volumes, v)
		}
	})
	return volumes, err
}
