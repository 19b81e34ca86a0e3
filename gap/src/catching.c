#include "catching.h"

static UInt call_depth;

BOOL is_in_catching_call(void) { return call_depth > 0; }

// The variables that make an error print its message to our stream, and jump without a break loop.
static const char *const setting_names[] = { "BreakOnError", "SilentNonInteractiveErrors",
                                             "AlwaysPrintTracebackOnError", "ERROR_OUTPUT" };

static void swap_settings(Obj *values)
{
    static UInt variables[ARRAY_SIZE(setting_names)];
    for (UInt i = 0; i < ARRAY_SIZE(setting_names); i++) {
        if (!variables[i])
            variables[i] = GVarName(setting_names[i]);
        Obj old = ValGVar(variables[i]);
        AssGVarWithoutReadOnlyCheck(variables[i], values[i]);
        values[i] = old;
    }
}

Obj call_catching(Obj function, Obj first, Obj second)
{
    Obj arguments = NEW_PLIST(T_PLIST, 2);
    if (first)
        PushPlist(arguments, first);
    if (second)
        PushPlist(arguments, second);
    Obj text = get_package_member("errorText");
    SET_LEN_STRING(text, 0);

    Obj options = get_global("OptionsStack");
    Int option_count = LEN_LIST(options);
    Obj settings[] = { False, False, False, get_package_member("errorStream") };
    // A host can have errors thrown as Julia exceptions.
    __auto_type host_callback = STATE(JumpToCatchCallback);
    STATE(JumpToCatchCallback) = NULL;
    swap_settings(settings);
    call_depth++;
    Obj result = CALL_WITH_CATCH(function, arguments);
    call_depth--;
    swap_settings(settings);
    STATE(JumpToCatchCallback) = host_callback;
    while (LEN_LIST(options) > option_count)
        UNB_LIST(options, LEN_LIST(options));

    return ELM_PLIST(result, 1) == True && LEN_PLIST(result) == 2 ? ELM_PLIST(result, 2) : 0;
}

const char *get_caught_error(void)
{
    static const char prefix[] = "Error, ";
    Obj               text = get_package_member("errorText");
    char             *message = CSTR_STRING(text);
    UInt              length = GET_LEN_STRING(text);
    while (length > 0 && (message[length - 1] == '\n' || message[length - 1] == '\0'))
        length--;
    message[length] = '\0';
    if (length == 0)
        return "a function returned no value";
    return strncmp(message, prefix, strlen(prefix)) == 0 ? message + strlen(prefix) : message;
}
