; Installs for one user. windows.py defines VERSION, BUNDLE, SIZE_KIB, PYTHON_DLL, ICON and TARGET.
;   Setup.exe [/S] [/D=FOLDER]       exits with 2 if it did not install
;   Uninstall.exe [/S] [/PURGE]      /PURGE also deletes chats, models and measurements

Target amd64-unicode
!include FileFunc.nsh
!include LogicLib.nsh
!include MUI2.nsh
!include WinMessages.nsh

!define ENTRY "Software\Microsoft\Windows\CurrentVersion\Uninstall\Ridgeline"
!define CLASSES "Software\Classes"
!define PROGRAM "$INSTDIR\Ridgeline.exe"

Name "Ridgeline"
BrandingText "Ridgeline ${VERSION}"
OutFile "${TARGET}"
RequestExecutionLevel user
ManifestDPIAware true
AllowSkipFiles off
; LZMA is smaller, and much slower to pack and to install.
SetCompressor zlib
InstallDir "$LOCALAPPDATA\Programs\Ridgeline"
InstallDirRegKey HKCU "${ENTRY}" InstallLocation

VIProductVersion "${VERSION}.0"
VIAddVersionKey ProductName "Ridgeline"
VIAddVersionKey ProductVersion "${VERSION}"
VIAddVersionKey FileVersion "${VERSION}"
VIAddVersionKey FileDescription "Ridgeline Setup"
VIAddVersionKey LegalCopyright "MIT licence"

!define MUI_ICON "${ICON}"
!define MUI_UNICON "${ICON}"
!define MUI_DIRECTORYPAGE_TEXT_TOP "Ridgeline will be installed for you alone, in the folder below. \
    An earlier version is replaced, and your chats, models and measurements are kept."
!insertmacro MUI_PAGE_DIRECTORY
!insertmacro MUI_PAGE_INSTFILES
!define MUI_FINISHPAGE_RUN "${PROGRAM}"
!define MUI_FINISHPAGE_TITLE "Ridgeline is installed"
!define MUI_FINISHPAGE_TEXT "It is in the Start menu. In a new terminal, the command is ridgeline."
!insertmacro MUI_PAGE_FINISH

!define MUI_COMPONENTSPAGE_NODESC
!define MUI_COMPONENTSPAGE_TEXT_TOP "Your chats, models and measurements are kept, unless you tick them below. \
    A models folder that you moved is always kept."
!insertmacro MUI_UNPAGE_COMPONENTS
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

!macro Refuse text
    MessageBox MB_ICONSTOP "${text}" /SD IDOK
    SetErrorLevel 2
    Quit
!macroend

; Windows lets nobody write to a library that is loaded.
!macro WaitUntilClosed
    ${DoWhile} ${FileExists} "$INSTDIR\python\${PYTHON_DLL}"
        ClearErrors
        FileOpen $0 "$INSTDIR\python\${PYTHON_DLL}" a
        ${IfNot} ${Errors}
            FileClose $0
            ${Break}
        ${EndIf}
        ${If} ${Cmd} `MessageBox MB_RETRYCANCEL|MB_ICONEXCLAMATION "Ridgeline is running. Close it, then choose Retry." /SD IDCANCEL IDCANCEL`
            SetErrorLevel 2
            Quit
        ${EndIf}
    ${Loop}
!macroend

!macro Step name
    ExecWait '"$INSTDIR\python\pythonw.exe" "$INSTDIR\python\setup_steps.py" ${name}'
!macroend

!macro RemoveProgram
    RMDir /r "$INSTDIR\python"
    RMDir /r "$INSTDIR\licences"
    Delete "$INSTDIR\bin\ridgeline.exe"
    RMDir "$INSTDIR\bin"
    Delete "${PROGRAM}"
!macroend

!macro TellWindows
    SendMessage ${HWND_BROADCAST} ${WM_SETTINGCHANGE} 0 "STR:Environment" /TIMEOUT=2000
    ${RefreshShellIcons}
!macroend

Section
    ; What follows deletes folders by name, so they must be Ridgeline's.
    ${IfNot} ${FileExists} "$INSTDIR\Ridgeline-install.txt"
        ${If} ${FileExists} "$INSTDIR\python"
        ${OrIf} ${FileExists} "$INSTDIR\licences"
        ${OrIf} ${FileExists} "$INSTDIR\bin"
        ${OrIf} ${FileExists} "$INSTDIR\Uninstall.exe"
            !insertmacro Refuse "$INSTDIR holds another program. Choose a new or empty folder."
        ${EndIf}
    ${EndIf}
    ${If} $INSTDIR == "$LOCALAPPDATA\ridgeline"
        !insertmacro Refuse "$INSTDIR is for your chats and models. Choose another folder."
    ${EndIf}
    !insertmacro WaitUntilClosed

    SetOutPath "$INSTDIR"
    ClearErrors
    FileOpen $0 "$INSTDIR\Ridgeline-install.txt" w
    ${If} ${Errors}
        !insertmacro Refuse "Cannot write to $INSTDIR. Choose a folder of your own."
    ${EndIf}
    FileWrite $0 "Ridgeline ${VERSION} is installed in this folder.$\r$\n"
    FileClose $0
    SetDetailsPrint textonly
    !insertmacro RemoveProgram
    File /r "${BUNDLE}/*"
    SetDetailsPrint both
    WriteUninstaller "$INSTDIR\Uninstall.exe"

    CreateShortcut "$SMPROGRAMS\Ridgeline.lnk" "${PROGRAM}"
    WriteRegStr HKCU "${CLASSES}\Ridgeline.gguf" "" "GGUF model"
    WriteRegStr HKCU "${CLASSES}\Ridgeline.gguf\DefaultIcon" "" "${PROGRAM},0"
    WriteRegStr HKCU "${CLASSES}\Ridgeline.gguf\shell\open\command" "" '"${PROGRAM}" "%1"'
    WriteRegStr HKCU "${CLASSES}\.gguf\OpenWithProgids" "Ridgeline.gguf" ""

    WriteRegStr HKCU "${ENTRY}" DisplayName "Ridgeline"
    WriteRegStr HKCU "${ENTRY}" DisplayVersion "${VERSION}"
    WriteRegStr HKCU "${ENTRY}" DisplayIcon "${PROGRAM}"
    WriteRegStr HKCU "${ENTRY}" Publisher "Ridgeline"
    WriteRegStr HKCU "${ENTRY}" InstallLocation "$INSTDIR"
    WriteRegStr HKCU "${ENTRY}" UninstallString '"$INSTDIR\Uninstall.exe"'
    WriteRegStr HKCU "${ENTRY}" QuietUninstallString '"$INSTDIR\Uninstall.exe" /S'
    WriteRegDWORD HKCU "${ENTRY}" EstimatedSize ${SIZE_KIB}
    WriteRegDWORD HKCU "${ENTRY}" NoModify 1
    WriteRegDWORD HKCU "${ENTRY}" NoRepair 1
    !insertmacro Step add-to-path
    !insertmacro TellWindows
SectionEnd

Section "-un.Checks"
    ${IfNot} ${FileExists} "$INSTDIR\Ridgeline-install.txt"
        !insertmacro Refuse "This program works only in Ridgeline's own folder."
    ${EndIf}
    !insertmacro WaitUntilClosed
SectionEnd

Section /o "un.Chats, models and measurements" DataSection
    !insertmacro Step erase-data
SectionEnd

Section "un.Ridgeline"
    SectionIn RO
    !insertmacro Step remove-from-path
    SetDetailsPrint textonly
    !insertmacro RemoveProgram
    Delete "$INSTDIR\Uninstall.exe"
    Delete "$INSTDIR\Ridgeline-install.txt"
    RMDir "$INSTDIR"
    Delete "$SMPROGRAMS\Ridgeline.lnk"
    DeleteRegKey HKCU "${CLASSES}\Ridgeline.gguf"
    DeleteRegValue HKCU "${CLASSES}\.gguf\OpenWithProgids" "Ridgeline.gguf"
    DeleteRegKey HKCU "${ENTRY}"
    !insertmacro TellWindows
SectionEnd

Function un.onInit
    ${GetParameters} $0
    ClearErrors
    ${GetOptions} $0 /PURGE $1
    ${IfNot} ${Errors}
        !insertmacro SelectSection ${DataSection}
    ${EndIf}
FunctionEnd
