# Stands in for the global mapping cmdlets of Windows. $env:PANNIER_MAPPINGS is a folder with the password that the
# server takes, a file for each mapping, and a log of the changes.
$folder = $env:PANNIER_MAPPINGS

function Get-SmbGlobalMapping {
  [CmdletBinding()] param()
  Get-ChildItem -LiteralPath $folder -Filter '*.json' | ForEach-Object {
    Get-Content -LiteralPath $_.FullName -Raw | ConvertFrom-Json | Add-Member -NotePropertyName File -NotePropertyValue $_.FullName -PassThru
  }
}

function New-SmbGlobalMapping {
  [CmdletBinding()] param([Parameter(Mandatory)][string]$RemotePath, [Parameter(Mandatory)][pscredential]$Credential, [bool]$RequirePrivacy)
  if (-not [string]::Equals($Credential.GetNetworkCredential().Password, [IO.File]::ReadAllText("$folder/password"))) {
    Write-Error -Message 'Das angegebene Netzwerkkennwort ist falsch.' -ErrorId 'Windows System Error 86' -ErrorAction Stop
  }
  $mapping = @{ RemotePath = $RemotePath; Status = 'OK'; User = $Credential.UserName; Privacy = $RequirePrivacy }
  [IO.File]::WriteAllText("$folder/$(New-Guid).json", ($mapping | ConvertTo-Json))
  [IO.File]::AppendAllText("$folder/log", "map $RemotePath`n")
}

function Remove-SmbGlobalMapping {
  [CmdletBinding()] param([Parameter(Mandatory, ValueFromPipeline)]$InputObject, [Parameter(Mandatory)][switch]$Force)
  process {
    Remove-Item -LiteralPath $InputObject.File
    [IO.File]::AppendAllText("$folder/log", "unmap $($InputObject.RemotePath)`n")
  }
}
