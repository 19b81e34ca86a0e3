# A package that holds instances of a foreign type as constants, with no code to save or load them.
module Gifts

using Boxes

const PRESENT = Boxes.box(Boxes.box("a puzzle"))
const PILE = [Boxes.box(1), PRESENT]

unwrap(box::Boxes.Box) = unwrap(Boxes.content(box))
unwrap(content) = content

end
