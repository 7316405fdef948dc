$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
try {
  $verb, $root, $user, $password, $privacy = foreach ($line in [Console]::In.ReadLine().Split(',')) {
    [Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($line))
  }
  $found = @(Get-SmbGlobalMapping).Where({ $_.RemotePath -eq $root })
  $works = $found.Where({ $_.Status -eq 'OK' }).Count -gt 0
  if ($verb -eq 'ask') {
    [Console]::Out.Write($works)
  } elseif ($verb -eq 'unmap' -or -not $works) {
    foreach ($mapping in $found) { $mapping | Remove-SmbGlobalMapping -Force }
    if ($verb -eq 'map') {
      $credential = [Management.Automation.PSCredential]::new($user, [Net.NetworkCredential]::new('', $password).SecurePassword)
      $null = New-SmbGlobalMapping -RemotePath $root -Credential $credential -RequirePrivacy ($privacy -eq 'true')
    }
  }
} catch {
  [Console]::Out.Write($_.Exception.Message + ' (' + $_.FullyQualifiedErrorId + ')')
  exit 1
}
