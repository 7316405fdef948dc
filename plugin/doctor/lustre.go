package doctor

// checkLustre looks for the client alone. lctl is needed only by volumes that tune their mount, and their error names it.
func (e *examination) checkLustre() {
	e.checkVendorModule("lustre", packages{"lustre-client-modules-dkms", "lustre-client-dkms"}, "The package comes from whoever supplies the servers")
}
