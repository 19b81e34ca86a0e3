# GAP's side of GapLite.

# Errors print their messages here, and GapLite throws them.
BindGlobal( "GAPLITE_ERRORS", EmptyString( 0 ) );
MakeReadWriteGlobal( "ERROR_OUTPUT" );
ERROR_OUTPUT := OutputTextString( GAPLITE_ERRORS, true );
SetPrintFormattingStatus( ERROR_OUTPUT, false );
MakeReadOnlyGlobal( "ERROR_OUTPUT" );

BindGlobal( "GAPLITE_TakeErrors", function()
  local text;
  text := ShallowCopy( GAPLITE_ERRORS );
  CloseStream( OutputTextString( GAPLITE_ERRORS, false ) );
  return text;
end );

BindGlobal( "GAPLITE_LoadStaticData", function( directory )
  SetPackagePath( "staticdata", directory );
  if LoadPackage( "staticdata", false ) <> true then
    Error( "could not load the package StaticData from ", directory );
  fi;
end );

# An element of a small field is no Julia object, so Julia sees it in a box.
BindGlobal( "GAPLITE_Call", function( name, arguments... )
  local private, result;
  private := ValueGlobal( "STATICDATA" );
  result := CallFuncListWrap( VAL_GVAR( name ), List( arguments, private.Unbox ) );
  Print( "\c" );
  if Length( result ) = 1 then
    return private.Box( result[1] );
  fi;
end );

BindGlobal( "GAPLITE_Eval", function( code )
  local results;
  results := READ_ALL_COMMANDS( InputTextString( Concatenation( code, "\n;;" ) ), false, false, false );
  if not ForAll( results, result -> result[1] ) then
    # The message has been printed.
    JUMP_TO_CATCH( 0 );
  elif Length( results ) > 0 and IsBound( Last( results )[2] ) then
    return Last( results )[2];
  fi;
end );

BindGlobal( "GAPLITE_Assign", function( name, value )
  if not IsValidIdentifier( name ) then
    Error( "'", name, "' is not the name of a variable" );
  fi;
  ASS_GVAR( name, value );
end );

BindGlobal( "GAPLITE_View", function( obj )
  local text, stream;
  text := EmptyString( 0 );
  stream := OutputTextString( text, true );
  SetPrintFormattingStatus( stream, false );
  CALL_WITH_STREAM( stream, ViewObj, [ obj ] );
  return text;
end );
