# What the .tst files share.

file := Filename( DirectoryTemporary(), "saved ö.image" );

RoundTrip := function( obj )
  SaveImage( file, obj );
  return LoadImage( file );
end;

# The message of the error that a call must raise, without the name of the temporary file.
ErrorText := function( f, arguments... )
  local text;
  text := "";
  MakeReadWriteGlobal( "ERROR_OUTPUT" );
  ERROR_OUTPUT := OutputTextString( text, true );
  SetPrintFormattingStatus( ERROR_OUTPUT, false );
  CALL_WITH_CATCH( f, arguments );
  ERROR_OUTPUT := "*stdout*";
  MakeReadOnlyGlobal( "ERROR_OUTPUT" );
  return ReplacedString( text, file, "FILE" );
end;

PrintError := function( arguments... )
  PrintWithoutFormatting( CallFuncList( ErrorText, arguments ) );
end;

RandomLeaf := function( source )
  local n;
  n := Random( source, 1, 90 );
  return Random( source, [
      {} -> Random( source, -2 ^ ( 2 * n ), 2 ^ ( 2 * n ) ), {} -> 2 ^ n / 15, {} -> E( n ) + n / 7, {} -> Z( 49 ) ^ n,
      {} -> Random( source, SymmetricGroup( n ) ), {} -> Transformation( List( [ 1 .. n ], i -> Random( source, 1, n ) ) ),
      {} -> PartialPerm( [ n ], [ n ^ 3 ] ), {} -> String( 3 ^ n ), {} -> [ n, 2 * n .. 9 * n ], {} -> Float( n ) / 3,
      {} -> BlistList( [ 1 .. n ], [ 1, n ] ), {} -> CHAR_INT( n ), {} -> GF( NextPrimeInt( n ) ), {} -> Integers ] )();
end;

# Lists and records that hold leaves and each other.
RandomGraph := function( source, size )
  local nodes, node, i, value;
  nodes := List( [ 1 .. size ], i -> Random( source, [ [], rec() ] ) );
  for node in nodes do
    for i in [ 1 .. Random( source, 0, 6 ) ] do
      value := Random( source, [ Random( source, nodes ), RandomLeaf( source ) ] );
      if IS_REC( node ) then
        node.( Random( source, 1, 20 ) ) := value;
      else
        node[ Random( source, 1, 8 ) ] := value;
      fi;
    od;
  od;
  return nodes;
end;

# Whether two graphs have equal leaves, and share lists and records in the same way.
IsSameGraph := function( left, right )
  local copies, isSame;
  copies := OBJ_MAP();
  isSame := function( a, b )
    if not ( IS_PLIST_REP( a ) or TNUM_OBJ( a ) = T_PREC ) then
      return TNUM_OBJ( a ) = TNUM_OBJ( b ) and a = b;
    elif CONTAINS_OBJ_MAP( copies, a ) then
      return IsIdenticalObj( FIND_OBJ_MAP( copies, a, fail ), b );
    fi;
    ADD_OBJ_MAP( copies, a, b );
    if TNUM_OBJ( a ) = T_PREC then
      return Set( REC_NAMES( a ) ) = Set( REC_NAMES( b ) ) and ForAll( REC_NAMES( a ), name -> isSame( a.( name ), b.( name ) ) );
    fi;
    return LEN_LIST( a ) = LEN_LIST( b ) and ForAll( [ 1 .. LEN_LIST( a ) ],
        i -> IsBound( a[i] ) = IsBound( b[i] ) and ( not IsBound( a[i] ) or isSame( a[i], b[i] ) ) );
  end;
  return isSame( left, right );
end;
