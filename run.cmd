@echo off
where py >nul 2>nul
if errorlevel 1 (python "%~dp0run" %*) else (py -3 "%~dp0run" %*)
set status=%errorlevel%
rem After a double click the console closes at once, and the reason with it.
if not %status%==0 if "%~1"=="" pause
exit /b %status%
