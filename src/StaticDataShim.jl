# The repository's root is the package too, so that `Pkg.add` brings the Rust source. See julia/.
Base.include(Base.__toplevel__, "../julia/src/StaticDataShim.jl")
