# A Windows execute point's windows-shutdown-script-ps1. It stops HTCondor before Windows ends the jobs,
# so that they are requeued and not recorded as completed.
$off = Join-Path (Get-ItemProperty 'HKLM:\SOFTWARE\Condor').RELEASE_DIR 'bin\condor_off.exe'
& $off -fast -startd
Wait-Process -Name condor_startd -Timeout 15 -ErrorAction SilentlyContinue
Stop-Service -Name condor -Force
