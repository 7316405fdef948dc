// Package kubeapi is the little of a Kubernetes client that the kubevirt back end needs. client-go would cost every
// back end its memory, since they share one binary.
package kubeapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	// RequestTimeout ends a request early enough for its call to try again.
	RequestTimeout = 15 * time.Second
	maxAnswer      = 64 << 20
	listChunk      = "200"
)

// Client calls one cluster. It reads its credentials for each request, so they can be replaced at any time.
type Client struct {
	kubeconfig func() string
	ahead      atomic.Int64 // how far the server's clock is ahead of ours

	mu        sync.Mutex
	route     route
	transport *http.Transport
}

// New returns a client of the cluster in the kubeconfig at a path, or of the pod's own if the path is empty.
func New(kubeconfig func() string) *Client { return &Client{kubeconfig: kubeconfig} }

// Check reads the credentials, and returns the server and the namespace that they name. It sends nothing.
func (c *Client) Check() (server, namespace string, err error) {
	l, _, err := c.connect()
	return l.server, l.namespace, err
}

// Now is the time by the server's clock, to a second or so, on which all controllers can agree.
func (c *Client) Now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())).UTC() }

func (c *Client) connect() (login, *http.Transport, error) {
	l, err := loadLogin(c.kubeconfig())
	if err != nil {
		return l, nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.transport != nil && c.route == l.route {
		return l, c.transport, nil
	}
	next := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext, TLSHandshakeTimeout: 10 * time.Second,
		MaxConnsPerHost: 32, MaxIdleConnsPerHost: 32, IdleConnTimeout: 90 * time.Second,
	}
	if next.TLSClientConfig, err = l.tls(); err != nil {
		return l, nil, err
	}
	if l.proxy != "" {
		proxy, err := url.Parse(l.proxy)
		if err != nil {
			return l, nil, errors.New("the kubeconfig's proxy-url is not a URL; mend or remove it")
		}
		next.Proxy = http.ProxyURL(proxy)
	}
	if c.transport != nil {
		c.transport.CloseIdleConnections()
	}
	c.route, c.transport = l.route, next
	return l, next, nil
}

// StatusError is the server's refusal.
type StatusError struct {
	Code    int
	Message string
	// Missing names the object that was not found. A 404 without it is about a whole API, and says nothing of any object.
	Missing string
}

func (e *StatusError) Error() string { return e.Message }

// Code returns the HTTP code with which the server refused, or 0.
func Code(err error) int {
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.Code
	}
	return 0
}

// Passing reports whether err may be gone at the next attempt.
func Passing(err error) bool {
	return errors.Is(err, volume.Unreachable) || Code(err) == http.StatusConflict
}

func refusal(server, path string, resp *http.Response) error {
	var body struct {
		Kind, Message string
		Details       struct{ Name string }
	}
	_ = json.NewDecoder(io.LimitReader(resp.Body, 1<<16)).Decode(&body) // a proxy's answer may be anything
	message := strings.Join(strings.Fields(cmp.Or(body.Message, resp.Status)), " ")
	status := &StatusError{Code: resp.StatusCode, Message: fmt.Sprintf("%.600s", message), Missing: body.Details.Name}
	switch code := resp.StatusCode; {
	case code == http.StatusNotFound && status.Missing != "":
		return volume.NotFound.Errorf("%w", status)
	case code == http.StatusNotFound:
		return volume.Unsupported.Errorf("%s does not serve %s (%w); check that KubeVirt, CDI and, for snapshots, the snapshot controller are installed there", server, path, status)
	case code == http.StatusUnauthorized:
		return volume.Denied.Errorf("%s rejects the credentials (%w); renew the kubeconfig's token or certificate", server, status)
	case code == http.StatusForbidden && strings.Contains(message, "exceeded quota"):
		return volume.Full.Errorf("%w; raise the quota, or empty the trash with `pannier trash purge`", status)
	case code == http.StatusForbidden && strings.Contains(message, " cannot "):
		return volume.Denied.Errorf("%w; add that verb to the account's Role", status)
	case code == http.StatusTooManyRequests || code == http.StatusGone || code >= http.StatusInternalServerError:
		return volume.Unreachable.Errorf("%s cannot answer: %w; check the cluster", server, status)
	}
	return volume.Refused.Errorf("%s refuses: %w", server, status)
}

func (c *Client) do(ctx context.Context, method, path string, query url.Values, body []byte, decode func(*json.Decoder) error) error {
	l, transport, err := c.connect()
	if err != nil {
		return volume.Refused.Errorf("%w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, l.server+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.URL.RawQuery = query.Encode()
	req.Header.Set("User-Agent", "pannier")
	req.Header.Set("Accept", "application/json, */*") // KubeVirt's subresources declare no type that they produce
	if req.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	if l.token != "" {
		req.Header.Set("Authorization", "Bearer "+l.token)
	}
	resp, err := transport.RoundTrip(req) // follows no redirect, so the token goes to this server alone
	if err != nil {
		return volume.Unreachable.Errorf("cannot reach %s: %w; check the kubeconfig's server and authority, and the network", l.server, err)
	}
	defer resp.Body.Close()
	if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		c.ahead.Store(int64(time.Until(date)))
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		return refusal(l.server, path, resp)
	}
	answer := io.LimitReader(resp.Body, maxAnswer)
	if decode != nil {
		if err := decode(json.NewDecoder(answer)); err != nil {
			return volume.Unreachable.Errorf("cannot read the answer of %s to %s: %w; check that it is a Kubernetes API server", l.server, path, err)
		}
	}
	_, _ = io.Copy(io.Discard, answer) // lets the connection be used again
	return nil
}

// Get reads an object.
func Get[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return exchange[T](ctx, c, http.MethodGet, path, nil)
}

// Find is Get for an object that may be absent, for which it returns nil.
func Find[T any](ctx context.Context, c *Client, path string) (*T, error) {
	found, err := Get[T](ctx, c, path)
	if errors.Is(err, volume.NotFound) {
		return nil, nil
	}
	return found, err
}

func exchange[T any](ctx context.Context, c *Client, method, path string, body []byte) (*T, error) {
	out := new(T)
	if err := c.do(ctx, method, path, nil, body, func(d *json.Decoder) error { return d.Decode(out) }); err != nil {
		return nil, err
	}
	return out, nil
}

// Create posts an object, and returns it as it was stored.
func Create[T any](ctx context.Context, c *Client, path string, object *T) (*T, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	return exchange[T](ctx, c, http.MethodPost, path, body)
}

// Send makes a request whose answer does not matter. A PATCH is a merge patch.
func Send[T any](ctx context.Context, c *Client, method, path string, object T) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return c.do(ctx, method, path, nil, body, nil)
}

// Delete removes the object that meta describes, and never a later one of its name.
func Delete(ctx context.Context, c *Client, path string, meta Meta) error {
	err := Send(ctx, c, http.MethodDelete, path, map[string]map[string]string{"preconditions": {"uid": meta.UID}})
	if errors.Is(err, volume.NotFound) || Code(err) == http.StatusConflict {
		return nil
	}
	return err
}

// List reads all objects that a label selector matches.
func List[T any](ctx context.Context, c *Client, path, selector string) ([]*T, error) {
	var all []*T
	query := url.Values{"limit": {listChunk}, "labelSelector": {selector}}
	for {
		var page struct {
			Metadata struct{ Continue string }
			Items    []*T
		}
		if err := c.do(ctx, http.MethodGet, path, query, nil, func(d *json.Decoder) error { return d.Decode(&page) }); err != nil {
			return nil, err
		}
		if all = append(all, page.Items...); page.Metadata.Continue == "" {
			return all, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// Right is a verb on a resource.
type Right struct {
	Namespace   string `json:"namespace"`
	Verb        string `json:"verb"`
	Group       string `json:"group"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource,omitempty"`
}

func (r Right) String() string {
	return strings.TrimSuffix(r.Verb+" "+r.Resource+"/"+r.Subresource, "/")
}

// May asks whether this client has a right. Every account may ask that.
func (c *Client) May(ctx context.Context, right Right) (bool, error) {
	review, err := Create(ctx, c, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &accessReview{
		APIVersion: "authorization.k8s.io/v1", Kind: "SelfSubjectAccessReview", Spec: map[string]Right{"resourceAttributes": right},
	})
	return err == nil && review.Status.Allowed, err
}

type accessReview struct {
	APIVersion string           `json:"apiVersion"`
	Kind       string           `json:"kind"`
	Spec       map[string]Right `json:"spec"`
	Status     struct {
		Allowed bool `json:"allowed"`
	} `json:"status,omitzero"`
}
