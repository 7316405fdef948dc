package nomad

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/moby/sys/mountinfo"
)

// Fate is what Nomad knows of an allocation.
type Fate string

// The fates of an allocation.
const (
	Running   Fate = "running"
	Unsettled Fate = "unsettled" // starting, stopping, or on a client that Nomad has lost: its tasks may be running
	Finished  Fate = "finished"  // its client has reported that every task is dead
	Forgotten Fate = "forgotten" // Nomad has no record of it, which is also so of a lost one after garbage collection
)

// Over reports whether Nomad will run nothing more of the allocation.
func (f Fate) Over() bool { return f == Finished || f == Forgotten }

// StatusCode returns the HTTP code of an error of Nomad's API, or 0 if no answer came.
func StatusCode(err error) int {
	response, _ := errors.AsType[api.UnexpectedResponseError](err)
	return response.StatusCode()
}

// FateOf asks Nomad's leader about an allocation, and when it last changed. Any doubt is an error.
func FateOf(ctx context.Context, client *api.Client, allocID string) (Fate, time.Time, error) {
	// The API's own type would also decode the whole job.
	var alloc struct {
		ClientStatus, DesiredStatus string
		TaskStates                  map[string]struct{ State string }
		ModifyTime                  int64
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	query := new(api.QueryOptions).WithContext(ctx)
	_, err := client.Raw().Query("/v1/allocation/"+url.PathEscape(allocID), &alloc, query)
	if isUnknown(err) {
		// Nomad also says that of a namespace that the token cannot read. This endpoint tells the two apart, and looks
		// in the agent's own client first.
		_, err = client.Raw().Query("/v1/client/allocation/"+url.PathEscape(allocID)+"/stats", &struct{}{}, query)
		if isUnknown(err) && StatusCode(err) == http.StatusNotFound {
			return Forgotten, time.Time{}, nil
		}
	}
	if err != nil {
		return Unsettled, time.Time{}, fmt.Errorf("allocation %s: %w", allocID, err)
	}
	fate := Unsettled
	switch alloc.ClientStatus {
	case api.AllocClientStatusRunning:
		if alloc.DesiredStatus == api.AllocDesiredStatusRun {
			fate = Running
		}
	case api.AllocClientStatusComplete, api.AllocClientStatusFailed:
		fate = Finished
		// An allocation has failed as soon as one task has, while others may still run.
		for _, task := range alloc.TaskStates {
			if task.State != "dead" {
				fate = Unsettled
			}
		}
	}
	return fate, time.Unix(0, alloc.ModifyTime), nil
}

// isUnknown goes by the text, because a proxy or a client with no connection also gives 404.
func isUnknown(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "alloc not found") || strings.Contains(err.Error(), "Unknown allocation"))
}

const uuidPattern = `([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})`

var (
	perAlloc = regexp.MustCompile(`/per-alloc/` + uuidPattern + `/`)
	anyAlloc = regexp.MustCompile(`/` + uuidPattern + `/`)
)

// AllocOf returns the allocation that a target path belongs to, or nothing if the path is not one of Nomad's.
func AllocOf(target string) string {
	if m := perAlloc.FindStringSubmatch(target); m != nil {
		return m[1]
	}
	return ""
}

// Inhabited returns the allocations that a visible process still runs in, whatever Nomad believes. Every driver that
// can use a volume gives its task a mount namespace with the allocation's folder mounted under another name.
func Inhabited() (map[string]bool, error) {
	links, err := filepath.Glob("/proc/[0-9]*/ns/mnt")
	allocs, seen := map[string]bool{}, map[string]bool{}
	for _, link := range links {
		// Without the right to read the link, the table is read once for each process.
		namespace, _ := os.Readlink(link)
		if seen[namespace] {
			continue
		}
		table, err := os.Open(filepath.Join(link, "../../mountinfo"))
		if err != nil {
			continue // the process has ended
		}
		_, err = mountinfo.GetMountsFromReader(table, func(m *mountinfo.Info) (skip, stop bool) {
			if id := anyAlloc.FindStringSubmatch(m.Root); id != nil && !strings.Contains(m.Mountpoint, id[1]) {
				allocs[id[1]] = true
			}
			return true, false
		})
		if err = errors.Join(err, table.Close()); err != nil {
			return nil, err
		}
		seen[namespace] = namespace != ""
	}
	return allocs, err
}
