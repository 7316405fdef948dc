# Keeps one host: PID, mount, UTS and cgroup namespaces that last until standard input closes. The kernel then
# ends every process and mount in them, however the caller ended, and this script removes the host's cgroups.
#
#   host.sh NAME DISK
#
# It prints two lines: the cgroup.procs files that a new process must join, and the keeper's process ID.
set -eu
name=$1 disk=$2 root=/sys/fs/cgroup
groups=() hierarchies=()

delegate() {
	local controller
	for controller in $(<"$1/cgroup.controllers"); do
		case $controller in cpu | cpuset | io | memory | pids) echo "+$controller" >"$1/cgroup.subtree_control" ;; esac
	done
}

# Each nsenter is in the cgroups but outside the PID namespace, and ends a moment after it.
remove_cgroups() {
	local group
	for group in "${groups[@]}"; do
		for _ in {1..300}; do
			find "$group" -depth -type d -delete 2>/dev/null && continue 2
			sleep 0.1
		done
		find "$group" -depth -type d -delete
	done
}

trap remove_cgroups EXIT
if [[ -e $root/cgroup.controllers ]]; then
	# Only a cgroup without processes can pass controllers on, so the host's hangs from the root and has a leaf.
	groups=("$root/pannier-$$")
	leaf=/init
	mkdir -p "${groups[0]}$leaf"
	delegate $root
else
	leaf=
	while IFS=: read -r _ controllers own; do
		[[ $controllers && -d $root/${controllers#name=}$own ]] || continue
		group=$root/${controllers#name=}$own/pannier-$$
		mkdir "$group"
		groups+=("$group") hierarchies+=("$controllers")
		if [[ -e $group/cpuset.cpus ]]; then
			echo "$(<"$group/../cpuset.cpus")" >"$group/cpuset.cpus"
			echo "$(<"$group/../cpuset.mems")" >"$group/cpuset.mems"
		fi
	done </proc/self/cgroup
fi
echo "${groups[@]/%/$leaf/cgroup.procs}"

keep() {
	set -eu
	local name=$1 disk=$2 root=/sys/fs/cgroup pid
	shift 2
	read -r pid _ </proc/self/stat
	mount -t proc proc /proc
	echo "$name" >/proc/sys/kernel/hostname
	umount --lazy $root
	if (($#)); then
		mount -t tmpfs cgroup $root
	else
		mount -t cgroup2 cgroup2 $root
		echo 0 >$root/init/cgroup.procs
		delegate $root
	fi
	for controllers; do
		mkdir "$root/${controllers#name=}"
		mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$root/${controllers#name=}"
		[[ $controllers != *,* ]] || for one in ${controllers//,/ }; do ln -s "$controllers" "$root/$one"; done
	done
	mount -t tmpfs run /run
	mkdir /run/lock
	# Nomad's exec driver copies resolv.conf, which may be a link into the /run that is now hidden.
	[[ -e /etc/resolv.conf || ! -L /etc/resolv.conf ]] || install -D /dev/null "$(readlink -m /etc/resolv.conf)"
	mount --bind "$disk" /var/lib
	mount --make-rshared /
	echo "$pid"
	# A shell that waits for a child also reaps the orphans that it inherits as process 1.
	cat >/dev/null
	exit
}

# A cgroup namespace is rooted at its maker's cgroup, so the keeper moves first.
unshare --pid --fork --kill-child --mount --propagation slave --uts bash -c '
	for group in $1; do echo 0 >"$group/cgroup.procs" || exit; done
	exec unshare --cgroup bash -c "$2; keep \"\$@\"" keeper "${@:3}"
' keeper "${groups[*]}" "$(declare -f delegate keep)" "$name" "$disk" "${hierarchies[@]}"
