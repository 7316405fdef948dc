package lustre

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/share"
)

const (
	inVolume   = config.InParameters | config.InContext
	atCreation = config.InStore | config.InParameters
)

var (
	keySource = &config.Key{
		Name: "exaFS", Places: config.Anywhere, Address: true, Parse: spelled(parseSource),
		Help: "The file system and any folder in it, as `mount` takes them: `NID[,NID][:NID]...:/name[/folder]`. The first create makes a missing folder.",
	}
	keyMountOptions = &config.Key{
		Name: "mountOptions", Aliases: []string{"defaultMountOptions", "mount_flags"}, Places: config.Anywhere | config.InSecrets, List: true, Recorded: true,
		Help: "As for every back end, and also as a parameter, which is kept in the volume's record.",
	}
	keyStripeCount = &config.Key{
		Name: "stripeCount", Places: atCreation, Recorded: true, Parse: parseCount,
		Help: "Over how many OSTs each new file is striped. -1 is all of them.",
	}
	keyStripeSize = &config.Key{
		Name: "stripeSize", Places: atCreation, Recorded: true, Parse: parseSize,
		Help: "The size of a stripe: a multiple of `64K`.",
	}
	keyPool = &config.Key{
		Name: "stripePool", Aliases: []string{"pool"}, Places: atCreation, Recorded: true, Parse: parsePool,
		Help: "The OST pool of new files, which must exist.",
	}
	keyLayout = &config.Key{
		Name: "layout", Places: atCreation, Recorded: true, Parse: parseProgressive,
		Help: "A progressive layout, in the options `-E`, `-c`, `-S`, `-p` and `-L` of `lfs setstripe`. The three keys above are its defaults.",
	}
	keyProject = &config.Key{
		Name: "projectId", Places: inVolume, Recorded: true, Parse: number(1, highestProject),
		Help: "The volume's project, which must be unused. For a registered folder, the project that it must have.",
	}
	keyFirstProject = &config.Key{
		Name: "minProjectId", Places: atCreation, Parse: number(1, highestProject),
		Help: "The lowest project ID to hand out. It is 16777216 unless `maxProjectId` is below that, and then 1.",
	}
	keyLastProject = &config.Key{
		Name: "maxProjectId", Places: atCreation, Parse: number(1, highestProject+1),
		Help: "The highest project ID to hand out. It is 2147483647 unless `minProjectId` is above that.",
	}
	keyProjectTries = &config.Key{
		Name: "generateProjectIdRetries", Places: atCreation, Default: "1000", Parse: number(0, 10000),
		Help: "How many more project IDs to try when the first is in use.",
	}
	keyHotNodes = &config.Key{
		Name: "hotNodes", Places: config.Anywhere, Default: "false", Recorded: true, Parse: config.Bool,
		Help: "Keep copies of the files that tasks read in each node's persistent client cache. It needs `lctl`.",
	}
	keyCache = &config.Key{
		Name: "pccCache", Places: config.Anywhere, Recorded: true, Parse: parseCache,
		Help: "The folder of that cache, which must exist on each node.",
	}
	keyCacheRule = &config.Key{
		Name: "pccAutocache", Places: config.Anywhere, Default: "fname={*}", Recorded: true, Parse: parseRule,
		Help: "Which files are cached, as a rule of `lctl pcc`.",
	}
	keyTuning = &config.Key{
		Name: "exaParams", Places: config.Anywhere, Recorded: true, Parse: parseParameters,
		Help: "Settings for `lctl set_param`, parted by spaces. `*` stands for the mount that the volume is bound from.",
	}
	keyBindMount = &config.Key{
		Name: "bindMount", Places: config.Anywhere, Default: "true", Recorded: true, Parse: config.Bool,
		Help: "With `false`, the volume has a client mount to itself on each node.",
	}
	keyConfigName = &config.Key{
		Name: "configName", Places: inVolume, Parse: config.StoreName,
		Help: "`store` by DDN's name. Beside another `exaFS`, it lends that store's settings.",
	}
	keyManagementServers = &config.Key{
		Name: "managementIp", Places: config.Anywhere, Parse: spelled(parseServers),
		Help: "The NIDs that a plugin with `--mode=controller` uses in place of those of `exaFS`.",
	}
	keyManagementSource = &config.Key{
		Name: "managementExaFs", Places: config.InSecrets, Parse: spelled(parseSource),
		Help: "What a plugin with `--mode=controller` uses in place of `exaFS`, where a nodemap shows nodes only a folder.",
	}
	keyCreateStaticDir = &config.Key{
		Name: "createStaticDir", Places: config.InContext, Default: "false", Parse: config.Bool,
		Help: "Make a registered folder if it is missing, in `projectId` if that is given.",
	}
	keyOldDefault = &config.Key{
		Name: "v1xCompatible", Places: config.InStore, Default: "false", Parse: config.Bool,
		Help: "Use this store for volumes and IDs that name none, if there is no store `default`.",
	}
	keyMountPoint = &config.Key{
		Name: "mountPoint", Places: config.Anywhere, Parse: layout.CleanPath,
		Help: "Where DDN's driver mounts the file system for itself. Accepted; Pannier's own mounts are below `--data-dir`.",
	}

	// commonNames pairs DDN's keys with those of every back end that mean the same.
	commonNames = [][2]*config.Key{
		{{Name: "exaMountUid", Places: config.Anywhere, Parse: config.Owner, Help: "`uid` by DDN's name."}, layout.KeyUID},
		{{Name: "exaMountGid", Places: config.Anywhere, Parse: config.Owner, Help: "`gid` by DDN's name."}, layout.KeyGID},
		{{Name: "volumeDirPermissions", Places: config.Anywhere, Parse: config.Mode, Help: "`mode` by DDN's name."}, layout.KeyMode},
	}

	keys = slices.Concat(config.Keys{
		keySource, keyMountOptions, keyStripeCount, keyStripeSize, keyPool, keyLayout, keyProject, keyFirstProject, keyLastProject, keyProjectTries,
		keyHotNodes, keyCache, keyCacheRule, keyTuning, keyBindMount, share.KeyZone, keyConfigName, keyManagementServers, keyManagementSource,
		keyCreateStaticDir, keyOldDefault, keyMountPoint,
		{Name: "tempMountPoint", Places: config.Anywhere, Parse: layout.CleanPath, Help: "Accepted, like `mountPoint`."},
		commonNames[0][0], commonNames[1][0], commonNames[2][0],
	}, refusedKeys)

	snapshotKeys = slices.Concat(config.Keys{keySource, keyMountPoint},
		refused(config.InParameters, archives, "snapshotFolder", "snapshotUtility"),
		refusedUnlessOff(archives, "snapshotMd5Verify", "snapshotCompression"))
)

const (
	archives   = "is for the archives of DDN's driver, and a snapshot here is a folder in its volume's store; remove the key"
	encryption = "needs the key handling of DDN's own driver, so nothing would be encrypted; remove the key, or use that driver"
)

var refusedKeys = slices.Concat(
	refusedUnlessOff("needs DDN's own Lustre tools; remove the key, or set compression on a folder with them and register that", "compression"),
	refusedUnlessOff(encryption, "encryption"),
	refusedUnlessOff(archives, "snapshotCompression"),
	refused(config.Anywhere, encryption, "kms.provider", "kms.endpoint", "kms.key"),
	refused(config.InSecrets, encryption, "passphrase", "KMIP_UNIQUE_IDENTIFIER", "KMIP_CLIENT_CERT", "KMIP_CLIENT_KEY", "KMIP_CA_CERT", "KMIP_ENDPOINT",
		"KMIP_SERVER_NAME", "KMIP_TLS_MIN_VERSION", "KMIP_TLS_MAX_VERSION", "KMIP_CIPHER_SUITES_SECURE", "KMIP_CIPHER_SUITES_INSECURE"),
	refused(config.Anywhere, "is for DDN's own lpcc_purge, which Pannier does not run; remove the key, and give pccCache a file system of its own",
		"pccPurgeHighUsage", "pccPurgeLowUsage", "pccPurgeScanThreads", "pccPurgeInterval", "pccPurgeLogLevel", "pccPurgeForceScanInterval"),
)

func refused(places config.Place, reason string, names ...string) (keys config.Keys) {
	for _, name := range names {
		keys = append(keys, &config.Key{
			Name: name, Places: places, Help: "Refused: it needs DDN's own software.",
			Parse: func(string) (string, error) { return "", errors.New(reason) },
		})
	}
	return keys
}

func refusedUnlessOff(reason string, names ...string) config.Keys {
	keys := refused(config.Anywhere, reason, names...)
	for _, key := range keys {
		key.Help = "Refused unless `false`: it needs DDN's own software."
		key.Parse = func(text string) (string, error) {
			if on, _ := config.Bool(text); on == "false" {
				return "", nil
			}
			return "", errors.New(reason)
		}
	}
	return keys
}

func spelled[T fmt.Stringer](parse func(string) (T, error)) func(string) (string, error) {
	return func(text string) (string, error) {
		parsed, err := parse(text)
		if err != nil {
			return "", err
		}
		return parsed.String(), nil
	}
}

func number(least, most uint64) func(string) (string, error) {
	return func(text string) (string, error) {
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil || n < least || n > most {
			return "", fmt.Errorf("is not a number from %d to %d; write one", least, most)
		}
		return strconv.FormatUint(n, 10), nil
	}
}
