package beegfs

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pannier-csi/pannier/plugin/config"
)

// The keys of beegfs-client.conf that Pannier acts on.
const (
	confAuthFile    = "connAuthFile"
	confNoAuth      = "connDisableAuthentication"
	confClientPort7 = "connClientPortUDP" // which 8.x still takes
	confClientPort8 = "connClientPort"
	confMgmtdPort8  = "connMgmtdPort"
	confMgmtdTCP    = "connMgmtdPortTCP"
	confMgmtdUDP    = "connMgmtdPortUDP"
	confPortShift   = "connPortShift"
	confLogType     = "logType"
	confSanityCheck = "sysMountSanityCheckMS"
	confSELinux     = "sysSELinuxEnabled"

	// maxConfLine is where the module cuts a line off.
	maxConfLine = 1023
)

// The module reads a misspelt switch as false, and 8.x passes over a misspelt key, so both are checked here.
// These are the keys of 7.4.7 and 8.3.1. The template may add others.
var (
	confSwitches = strings.Fields(`connDisableAuthentication connDisableIPv6 connTCPFallbackEnabled connUnmountRetries connUseRDMA
		logClientID quotaEnabled sysACLsEnabled sysBypassFileAccessCheckOnMeta sysCacheInvalidationVersion sysCreateHardlinksAsSymlinks
		sysNoEnterpriseFeatureMsg sysRenameEbusyAsXdev sysSELinuxEnabled sysSessionCheckOnClose sysSessionChecksEnabled sysSyncOnClose
		sysXAttrsEnabled tuneCoherentBuffers tuneEarlyCloseResponse tuneRefreshOnGetAttr tuneRemoteFSync tuneUseBufferedAppend
		tuneUseGlobalAppendLocks tuneUseGlobalFileLocks`)
	confNumbers = strings.Fields(`connCommRetrySecs connFallbackExpirationSecs connHelperdPortTCP connMaxConcurrentAttempts
		connMaxInternodeNum connMgmtdPort connMgmtdPortTCP connMgmtdPortUDP connRDMABufNum connRDMABufSize connRDMATypeOfService
		connTCPRcvBufSize connUDPRcvBufSize logLevel sysMountSanityCheckMS sysTargetOfflineTimeoutSecs sysUpdateTargetStatesSecs
		tuneDirSubentryCacheValidityMS tuneENOENTCacheValidityMS tuneFileCacheBufNum tuneFileCacheBufSize tuneFileOpenRetryIntervalMS
		tuneFileOpenRetryTimeoutMS tuneFileSubentryCacheValidityMS tuneInodeBlockBits tuneMsgBufNum tuneMsgBufSize
		tunePageCacheValidityMS tunePathBufNum tunePathBufSize tuneStatFsCacheSecs`)
	confTexts = strings.Fields(`connAuthFile connInterfacesList connMessagingTimeouts connRDMAFragmentSize connRDMAKeyType
		connRDMAMetaBufNum connRDMAMetaBufSize connRDMAMetaFragmentSize connRDMATimeouts logHelperdIP logType
		remapConnectionFailureStatus sysACLsRevalidate sysFileEventLogMask sysInodeIDStyle sysSELinuxRevalidate
		sysXAttrsCheckCapabilities tuneFileCacheType`)
	// confFiles name further files, which hold no secret.
	confFiles = strings.Fields(`connInterfacesFile connNetFilterFile connRDMAInterfacesFile connTcpOnlyFilterFile
		tunePreferredMetaFile tunePreferredStorageFile`)
	// confDropped have no effect under beegfsClientConf, as with beegfs-csi-driver.
	confDropped = []string{keyHost.Name, confClientPort7, confClientPort8, confPortShift}
)

// conf is the settings of a beegfs-client.conf.
type conf map[string]string

// parseConf reads a conf file, or the module's report of its settings.
func parseConf(text string) conf {
	c := conf{}
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if key, value, found := strings.Cut(line, "="); found && !strings.HasPrefix(strings.TrimSpace(key), "#") {
			c[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return c
}

// String ends every line, since the module drops one that is not ended.
func (c conf) String() string {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(c)) {
		text.WriteString(key + " = " + c[key] + "\n")
	}
	return text.String()
}

// on reads a switch as the module does, to which an empty value is true.
func (c conf) on(key string) bool {
	value, set := c[key]
	return set && slices.Contains([]string{"", "1", "y", "yes", "on", "true"}, strings.ToLower(value))
}

// set puts in a setting. The management port goes by its old names, which both versions take, and of which 8.x wants
// the two to agree.
func (c conf) set(key, value string, version8 bool) {
	if key == confMgmtdPort8 || version8 && (key == confMgmtdTCP || key == confMgmtdUDP) {
		c[confMgmtdTCP], c[confMgmtdUDP] = value, value
		return
	}
	c[key] = value
}

// checkSetting returns the module's spelling of a key under beegfsClientConf, and of its value.
func checkSetting(key, value string, template conf) (string, string, error) {
	known := slices.Concat(confSwitches, confNumbers, confTexts, confFiles, confDropped, slices.Sorted(maps.Keys(template)))
	at := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(key)) })
	if at < 0 {
		return "", "", fmt.Errorf("key %.80q is neither one that BeeGFS 7.4 or 8.3 knows nor in the client conf template; %s", key, nearest(key, known))
	}
	var err error
	key, given := known[at], value
	switch {
	case strings.ContainsFunc(value, unicode.IsControl) || len(key+" = "+value) > maxConfLine:
		err = fmt.Errorf("does not fit on one line of %d bytes; shorten it", maxConfLine)
	case slices.Contains(confSwitches, key):
		value, err = config.Bool(value)
	case slices.Contains(confNumbers, key):
		if _, err = strconv.ParseUint(value, 10, 32); err != nil {
			err = errors.New("is not a whole number; write digits only")
		}
	}
	if err != nil {
		return "", "", fmt.Errorf("key %q: %.80q %w", key, given, err)
	}
	return key, value, nil
}

// nearest does not list the known keys, which would fill a screen.
func nearest(key string, known []string) string {
	if hint := config.Suggest(key, known); strings.HasSuffix(hint, "?") {
		return hint
	}
	return "remove it, or add it to the template"
}
