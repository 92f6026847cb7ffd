; Inno Setup: installs dist\CheckpointDoctor for one user, and offers it under "Open with".

[Setup]
AppName=Checkpoint Doctor
AppVersion={#Version}
DefaultDirName={autopf}\Checkpoint Doctor
PrivilegesRequired=lowest
ChangesAssociations=yes
LicenseFile=..\LICENSE
OutputDir=..\dist
OutputBaseFilename=CheckpointDoctor-Windows-setup

[Files]
Source: "..\dist\CheckpointDoctor\*"; DestDir: "{app}"; Flags: recursesubdirs

[Icons]
Name: "{autoprograms}\Checkpoint Doctor"; Filename: "{app}\CheckpointDoctor.exe"

[Registry]
Root: HKA; Subkey: "Software\Classes\CheckpointDoctor.File"; ValueType: string; ValueData: "Model checkpoint"; Flags: uninsdeletekey
Root: HKA; Subkey: "Software\Classes\CheckpointDoctor.File\shell\open\command"; ValueType: string; ValueData: """{app}\CheckpointDoctor.exe"" ""%1"""
Root: HKA; Subkey: "Software\Classes\.pt\OpenWithProgids"; ValueType: string; ValueName: "CheckpointDoctor.File"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.pth\OpenWithProgids"; ValueType: string; ValueName: "CheckpointDoctor.File"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.ckpt\OpenWithProgids"; ValueType: string; ValueName: "CheckpointDoctor.File"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.safetensors\OpenWithProgids"; ValueType: string; ValueName: "CheckpointDoctor.File"; Flags: uninsdeletevalue
