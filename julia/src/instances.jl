# Saving instances of foreign types.

export describe!, name_object!, opt_out!, save_image, load_image, inspect_image

include("instances/callbacks.jl")
include("instances/describe.jl")
include("instances/sessions.jl")
include("instances/methods.jl")
include("instances/images.jl")

attach_package() = @checked jlsd_attach_package(observe::Any, write_externals::Any, read_externals::Any)
