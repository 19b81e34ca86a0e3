# GAP's side of bench/rows/3_gap.jl.

# 143,000 records of a string, a large integer and three permutations: with its list of permutations, seven bags each.
MillionBags := function()
  local source, points;
  source := RandomSource( IsMersenneTwister, 7 );
  points := List( [ 1 .. 20 ] );
  return List( [ 1 .. 1000 ], row -> List( [ 1 .. 143 ], function( column )
    local gens, k, i, j;
    gens := EmptyPlist( 3 );
    for k in [ 1 .. 3 ] do
      for i in [ 2 .. 20 ] do
        j := Random( source, 1, i );
        points{ [ i, j ] } := points{ [ j, i ] };
      od;
      gens[k] := PermList( points );
    od;
    return rec( name := Concatenation( "obj", String( row ), "_", String( column ) ),
                order := Random( source, 2 ^ 100, 2 ^ 128 ), gens := gens );
  end ) );
end;

CheckBags := function( bags )
  if bags <> MillionBags() then
    Error( "the bags have changed" );
  fi;
end;

# These print nanoseconds, and check the result.
TimeLoad := function( load )
  local start, bags;
  start := NanosecondsSinceEpoch();
  bags := load();
  # An allocation starts any collection that the load has deferred.
  bags := [ bags ];
  Print( NanosecondsSinceEpoch() - start, "\n" );
  CheckBags( bags[1] );
end;

TimeSave := function( save, load )
  local bags, start;
  bags := MillionBags();
  RemoveFile( "saved" );
  start := NanosecondsSinceEpoch();
  save( "saved", bags );
  Print( NanosecondsSinceEpoch() - start, "\n" );
  CheckBags( load( "saved" ) );
end;

# The package IO is loaded only for its own benchmark.
WithIOFile := function( path, mode, operation, arguments )
  local file, result;
  file := ValueGlobal( "IO_File" )( path, mode );
  result := CallFuncList( ValueGlobal( operation ), Concatenation( [ file ], arguments ) );
  ValueGlobal( "IO_Close" )( file );
  return result;
end;

PickleTo := { path, obj } -> WithIOFile( path, "w", "IO_Pickle", [ obj ] );
UnpickleFrom := path -> WithIOFile( path, "r", "IO_Unpickle", [] );
