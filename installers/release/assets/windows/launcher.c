/* Runs `python -m gui` inside this process, so that Windows shows Ridgeline's name and icon for it.
 * Built twice: Ridgeline.exe has no console, and bin\ridgeline.exe is for terminals. */

#define _WIN32_WINNT 0x0A00
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>
#include <windows.h>

#define LONGEST_PATH 32768

typedef int (*PyMain)(int, wchar_t **);

static int fail(void)
{
    const wchar_t *text = L"Some of Ridgeline's files are missing. Install it again.";
    if (IS_CONSOLE)
        fwprintf(stderr, L"%ls\n", text);
    else
        MessageBoxW(NULL, text, L"Ridgeline", MB_ICONERROR);
    return 1;
}

int wmain(int count, wchar_t **arguments)
{
    static wchar_t path[LONGEST_PATH + MAX_PATH];
    if (!GetModuleFileNameW(NULL, path, LONGEST_PATH))
        return fail();
    for (int level = 0; level <= IS_CONSOLE; level++) {
        wchar_t *last = wcsrchr(path, L'\\');
        if (!last)
            return fail();
        *last = 0;
    }
    wcscat(path, L"\\python");
    wchar_t *name = path + wcslen(path);
    AddDllDirectory(path);

    wcscpy(name, L"\\" PYTHON_DLL);
    HMODULE python = LoadLibraryExW(path, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    PyMain run = python ? (PyMain)(void *)GetProcAddress(python, "Py_Main") : NULL;
    wchar_t **command = calloc(count + 3, sizeof *command);
    if (!run || !command)
        return fail();

    /* The first word becomes sys.executable, with which the app starts its engine. */
    wcscpy(name, L"\\python.exe");
    command[0] = path;
    command[1] = L"-m";
    command[2] = L"gui";
    for (int index = 1; index < count; index++)
        command[index + 2] = arguments[index];
    return run(count + 2, command);
}
