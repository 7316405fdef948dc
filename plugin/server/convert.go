package server

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// TopologyKey is the segment that names a node.
const TopologyKey = "pannier.csi/node"

// ZoneKey is the segment that names a zone. It is the one that EXAScaler's volume files ask for.
const ZoneKey = "topology.exa.csi.ddn.com/zone"

const maxPath = 4095

var accessOf = map[csi.VolumeCapability_AccessMode_Mode]volume.Access{
	csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY:   volume.SingleNodeReader,
	csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER:        volume.SingleNodeWriter,
	csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:  volume.SingleNodeWriter,
	csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER: volume.SingleMountWriter,
	csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:    volume.MultiNodeReader,
	csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER:  volume.MultiNodeSingleWriter,
	csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:   volume.MultiNodeMultiWriter,
}

// checker reads a request's fields, and keeps the first thing that is wrong with them.
type checker struct{ err error }

func (c *checker) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *checker) text(field, text string, limit int) string {
	switch {
	case text == "":
		c.fail(volume.Invalid.Errorf("the %s is missing; give one", field))
	case len(text) > limit:
		c.fail(volume.Invalid.Errorf("the %s has %d bytes; the limit is %d", field, len(text), limit))
	case strings.ContainsRune(text, 0):
		c.fail(volume.Invalid.Errorf("the %s holds a NUL character; remove it", field))
	}
	return text
}

func (c *checker) name(text string) string { return c.text("name", text, volume.MaxName) }

func (c *checker) id(text string) string { return c.text("ID", text, volume.MaxID) }

// path also takes one with no drive, as kubelet sends on Windows.
func (c *checker) path(field, text string) string {
	if c.text(field, text, maxPath); !filepath.IsAbs(text) && !strings.HasPrefix(text, string(filepath.Separator)) || filepath.Clean(text) == "/" {
		c.fail(volume.Invalid.Errorf("the %s %q is not an absolute path below /; give one", field, text))
	}
	return filepath.Clean(text)
}

func (c *checker) size(r *csi.CapacityRange) volume.Size {
	size := volume.Size{Min: r.GetRequiredBytes(), Max: r.GetLimitBytes()}
	if size.Min < 0 || size.Max < 0 || size.Max > 0 && size.Max < size.Min {
		c.fail(volume.Invalid.Errorf("no size lies between %d and %d bytes; keep capacity_min at or above 0, and at or below capacity_max", size.Min, size.Max))
	}
	return size
}

func (c *checker) capability(given *csi.VolumeCapability) volume.Capability {
	access, known := accessOf[given.GetAccessMode().GetMode()]
	if !known || given.GetAccessType() == nil {
		c.fail(volume.Invalid.Errorf("the volume capability is missing or incomplete; give a capability block with access_mode and attachment_mode"))
	}
	mount := given.GetMount()
	return volume.Capability{Access: access, Block: given.GetBlock() != nil, Flags: mount.GetMountFlags(), FSType: mount.GetFsType(), Group: mount.GetVolumeMountGroup()}
}

func (c *checker) capabilities(given []*csi.VolumeCapability) []volume.Capability {
	if len(given) == 0 {
		c.capability(nil)
	}
	all := make([]volume.Capability, len(given))
	for i := range given {
		all[i] = c.capability(given[i])
	}
	return all
}

func (c *checker) page(token string, limit int32) volume.Page {
	if limit < 0 {
		c.fail(volume.Invalid.Errorf("max_entries is %d; give 0 or more", limit))
	}
	return volume.Page{Token: token, Limit: int(limit)}
}

// nodesOf lists the nodes that a requirement allows. None means all.
func (c *checker) nodesOf(requirement *csi.TopologyRequirement) []string {
	var nodes []string
	for _, topology := range requirement.GetRequisite() {
		node, named := topology.GetSegments()[TopologyKey]
		if !named && topology.GetSegments()[ZoneKey] == "" && len(topology.GetSegments()) > 0 {
			c.fail(volume.Invalid.Errorf("the topology request has no segment %q or %q, which are the only ones that Pannier knows; use one, or remove the request", TopologyKey, ZoneKey))
		}
		if named {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// zonesOf lists the zones that a requirement allows, the preferred ones first. None means all.
func zonesOf(requirement *csi.TopologyRequirement) []string {
	var zones []string
	for _, topology := range slices.Concat(requirement.GetPreferred(), requirement.GetRequisite()) {
		if zone := topology.GetSegments()[ZoneKey]; zone != "" && !slices.Contains(zones, zone) {
			zones = append(zones, zone)
		}
	}
	return zones
}

func zoneTopology(zone string) *csi.Topology {
	return &csi.Topology{Segments: map[string]string{ZoneKey: zone}}
}

func topologyOf(node string) *csi.Topology {
	return &csi.Topology{Segments: map[string]string{TopologyKey: node}}
}

func toVolume(v volume.Volume) *csi.Volume {
	out := &csi.Volume{VolumeId: v.ID, CapacityBytes: v.Capacity, VolumeContext: map[string]string{"sizeEnforced": strconv.FormatBool(v.SizeEnforced)}}
	maps.Copy(out.VolumeContext, v.Context)
	if v.Node != "" {
		out.AccessibleTopology = []*csi.Topology{topologyOf(v.Node)}
	} else if v.Zone != "" {
		out.AccessibleTopology = []*csi.Topology{zoneTopology(v.Zone)}
	}
	switch {
	case v.FromSnapshot != "":
		out.ContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: v.FromSnapshot},
		}}
	case v.FromVolume != "":
		out.ContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{
			Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: v.FromVolume},
		}}
	}
	return out
}

func toSnapshot(s volume.Snapshot) *csi.Snapshot {
	return &csi.Snapshot{SnapshotId: s.ID, SourceVolumeId: s.Source, SizeBytes: s.Size, CreationTime: timestamppb.New(s.Created), ReadyToUse: s.Ready}
}
