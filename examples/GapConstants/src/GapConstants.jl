"""
A package that holds GAP objects as constants. They are computed once, when it is precompiled, and it has no
code that saves or restores them.
"""
module GapConstants

using GapLite

"The group of Rubik's cube, as permutations of its 48 moving facelets."
const CUBE = gap_eval("""Group(
    ( 1, 3, 8, 6)( 2, 5, 7, 4)( 9,33,25,17)(10,34,26,18)(11,35,27,19),
    ( 9,11,16,14)(10,13,15,12)( 1,17,41,40)( 4,20,44,37)( 6,22,46,35),
    (17,19,24,22)(18,21,23,20)( 6,25,43,16)( 7,28,42,13)( 8,30,41,11),
    (25,27,32,30)(26,29,31,28)( 3,38,43,19)( 5,36,45,21)( 8,33,48,24),
    (33,35,40,38)(34,37,39,36)( 3, 9,46,32)( 2,12,47,29)( 1,14,48,27),
    (41,43,48,46)(42,45,47,44)(14,22,30,38)(15,23,31,39)(16,24,32,40))""")

"The number of the cube's positions. Finding it leaves a stabiliser chain in [`CUBE`](@ref), which is saved too."
const POSITIONS = gap_call("Size", CUBE)

"One of the library's own objects, which loads as the identical object."
const RATIONALS = gap_eval("Rationals")

"Plain data."
const TABLE = gap_eval("""rec(golden := (1 + Sqrt(5)) / 2, field := GF(9), root := Z(9), powers := List([0 .. 4], n -> 10^(10 * n)))""")

"""
    is_solvable(position::GapObj) -> Bool

Whether turning faces can reach that permutation of the facelets.
"""
is_solvable(position::GapObj)::Bool = gap_call("in", position, CUBE)

end
