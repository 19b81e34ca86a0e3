// The save and load callbacks for GAP's objects.
#pragma once

// Opens the library, and describes the type of GAP's objects to it. Returns null, or an error message.
const char *describe_own_type(const char *fallback_library);
