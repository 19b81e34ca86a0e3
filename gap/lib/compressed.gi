# The types of compressed vectors and matrices, which the kernel extension gives to those that it loads.

# Those of a locked vector, a free vector and a matrix over GF(q): each immutable, then mutable.
STATICDATA.GetCompressedTypes := function( q )
  if q = 2 then
    return [ TYPE_LIST_GF2VEC_IMM_LOCKED, TYPE_LIST_GF2VEC_LOCKED, TYPE_LIST_GF2VEC_IMM, TYPE_LIST_GF2VEC,
             TYPE_LIST_GF2MAT_IMM, TYPE_LIST_GF2MAT ];
  fi;
  STATICDATA.Require( q in [ 3 .. 256 ] and IsPrimePowerInt( q ), "over a field of at most 256 elements" );
  return ListX( [ TYPE_VEC8BIT_LOCKED, TYPE_VEC8BIT, TYPE_MAT8BIT ], [ false, true ],
                { type, mutable } -> type( q, mutable ) );
end;
