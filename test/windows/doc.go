// Package windows tests the Windows node: pannier.exe under Wine against a stand-in for csi-proxy, and the HostProcess
// code with real PowerShell against stand-ins for Windows' SMB cmdlets.
package windows
