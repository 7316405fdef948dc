package doctor

// checkBeeGFS looks for the vendor's client, which no distribution's kernel has, and for the daemon without which
// version 7 does not mount. Only that version has beegfs-ctl or a conf for the daemon.
func (e *examination) checkBeeGFS() {
	e.checkVendorModule("beegfs", packages{"beegfs-client-dkms", "beegfs-client-dkms"},
		"The package is in the BeeGFS repository, and must be of the servers' major version")
	if e.installed("beegfs-ctl") || e.exists("/etc/beegfs/beegfs-helperd.conf") {
		e.checkHelperd()
	}
}

func (e *examination) checkHelperd() {
	const program = "beegfs-helperd"
	// It renames its process after its main thread.
	if e.running(program) || e.running(program+"/") {
		return
	}
	problem, mend := "it is not running", "systemctl start "+program
	if !e.exists("/opt/beegfs/sbin/"+program) && !e.installed(program) {
		problem, mend = "it is not installed", e.install(packages{program, program})+" && "+mend
	}
	e.find(Tool, program, problem+", and BeeGFS 7 mounts nothing without it", mend)
}
