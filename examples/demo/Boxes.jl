# A package with a foreign type and no `__init__`. scripts/demo builds boxes.c beside a copy of this file.
module Boxes

using StaticDataShim

const libboxes = joinpath(@__DIR__, "libboxes.so")
const Box = @ccall libboxes.declare_box(Boxes::Module)::Any
describe!(Box, [:content => Any])

box(content)::Box = @ccall libboxes.new_box(Box::Any, content::Any)::Any
content(box::Box) = @ccall libboxes.box_content(box::Any)::Any

end
