# Images in files.

# jlsd_root_t
struct RawRoot
    name::Ptr{UInt8}
    object::Ptr{Cvoid}
end

"""
    save_image(path, value)

Save `value`, with all the foreign and Julia objects that it reaches, to a file. Sharing and cycles are kept. The
file is replaced atomically, so an error or a crash leaves the old one intact.
"""
function save_image(path::AbstractString, @nospecialize(value))::Nothing
    # A vector gives even a plain value a stable address.
    boxed = Any[value]
    GC.@preserve boxed begin
        root = RawRoot(c_name(:value), unsafe_load(Ptr{Ptr{Cvoid}}(pointer(boxed))))
        @checked jlsd_save_file(path::Cstring, root::Ref{RawRoot}, 1::Csize_t)
    end
end

"""
    load_image(path; julia_objects = true)

Restore what [`save_image`](@ref) saved. The packages that declare its types must be loaded. For a file that C has
saved with other than one root, return a `Dict` of the roots by name.

Julia objects are loaded by `Serialization`, which can run code from the file. `julia_objects = false` refuses a
file that has any, other than numbers, strings, symbols and `nothing`.
"""
function load_image(path::AbstractString; julia_objects::Bool = true)
    @freeing jlsd_roots_free handle begin
        @checked jlsd_load_file(path::Cstring, (!julia_objects)::UInt32, handle::Ref{Ptr{Cvoid}})
        root(index::Int) = @native jlsd_roots_get(handle[]::Ptr{Cvoid}, index::Csize_t)::Ptr{RawRoot}
        # This path allocates nothing, so it does not trigger the collection that a large load has deferred.
        root(0) != C_NULL && root(1) == C_NULL && return unsafe_pointer_to_objref(unsafe_load(root(0)).object)
        return Base.invokelatest(collect_named_roots, root)
    end
end

function collect_named_roots(root)::Dict{String,Any}
    roots = Iterators.map(unsafe_load, Iterators.takewhile(!=(C_NULL), Iterators.map(root, Iterators.countfrom(0))))
    return Dict{String,Any}(unsafe_string(raw.name) => unsafe_pointer_to_objref(raw.object) for raw in roots)
end

precompile(save_image, (String, Any))
precompile(load_image, (String,))

"""
The objects of one type in an image: its `name`, their `count` and `bytes`, the `version` of their description,
and their `storage`: `:whole`, `:by_name`, `:plain` or `:serialized`.
"""
struct Tally
    name::String
    count::Int
    bytes::Int
    version::Int
    storage::Symbol
end

"The result of [`inspect_image`](@ref): the `format_version`, the file's `bytes`, the names of its `roots`, and its `types`."
struct ImageInfo
    format_version::Int
    bytes::Int
    roots::Vector{String}
    types::Vector{Tally}
end

function Base.show(io::IO, ::MIME"text/plain", info::ImageInfo)
    print(io, "Image of ", info.bytes, " bytes, format ", info.format_version, ", with the roots ", join(repr.(info.roots), ", "))
    for type in info.types
        storage = type.storage === :whole ? "version $(type.version)" : replace(String(type.storage), '_' => ' ')
        print(io, "\n", lpad(type.count, 10), " × ", type.name, " (", storage, "), ", type.bytes, " bytes")
    end
end

# jlsd_tally_t
struct RawTally
    name::Cstring
    count::Csize_t
    bytes::Csize_t
    version::UInt32
    storage::Cint
end

# jlsd_image_info_t
struct RawImageInfo
    format_version::UInt32
    bytes::Csize_t
    roots::Ptr{Cstring}
    root_count::Csize_t
    types::Ptr{RawTally}
    type_count::Csize_t
end

"""
    inspect_image(path) -> ImageInfo

Verify a file's checksums and list its contents, without allocating its objects or running any of its code.
"""
function inspect_image(path::AbstractString)::ImageInfo
    @freeing jlsd_image_info_free handle begin
        @checked jlsd_inspect_file(path::Cstring, handle::Ref{Ptr{Cvoid}})
        info = unsafe_load(Ptr{RawImageInfo}(handle[]))
        roots = [unsafe_string(unsafe_load(info.roots, index)) for index in 1:info.root_count]
        types = map(1:info.type_count) do index
            raw = unsafe_load(info.types, index)
            Tally(unsafe_string(raw.name), raw.count, raw.bytes, raw.version, (:whole, :by_name, :plain, :serialized)[raw.storage + 1])
        end
        return ImageInfo(info.format_version, info.bytes, roots, types)
    end
end
