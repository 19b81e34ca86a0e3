# SaveImage and LoadImage.

# An element of a small field has no bag, so where Julia needs an object it gets a box that holds one.
STATICDATA.IsBox := NewCategory( "IsBoxedFFE", IsObject );
STATICDATA.boxType := NewType( NewFamily( "BoxedFFEFamily" ), STATICDATA.IsBox and IsPositionalObjectRep );

STATICDATA.Box := function( obj )
  if IsFFE( obj ) and IsInternalRep( obj ) then
    return Objectify( STATICDATA.boxType, [ obj ] );
  fi;
  return obj;
end;

STATICDATA.Unbox := function( obj )
  # Testing a filter would compute the type of a list, which traverses all of it.
  if TNUM_OBJ( obj ) = T_POSOBJ and STATICDATA.IsBox( obj ) then
    return obj![1];
  fi;
  return obj;
end;

InstallImageRecipe( "boxed finite field element", STATICDATA.IsBox, STATICDATA.Unbox, function( element )
  STATICDATA.Require( IsFFE( element ), "a finite field element" );
  return STATICDATA.Box( element );
end );

STATICDATA.ValidatePath := function( caller, path )
  if not IsString( path ) or IsEmpty( path ) or '\000' in path then
    ErrorNoReturn( caller, ": <path> must be a nonempty string without NUL characters, not ", ViewString( path ) );
  fi;
  return CopyToStringRep( UserHomeExpand( path ) );
end;

InstallGlobalFunction( SaveImage, function( path, obj )
  local result;
  result := STATICDATA_SAVE( STATICDATA.ValidatePath( "SaveImage", path ), STATICDATA.Box( obj ) );
  if not result[1] then
    ErrorNoReturn( "SaveImage: ", result[2] );
  fi;
end );

InstallGlobalFunction( LoadImage, function( path )
  local result;
  result := STATICDATA_LOAD( STATICDATA.ValidatePath( "LoadImage", path ) );
  if not result[1] then
    ErrorNoReturn( "LoadImage: ", result[2] );
  fi;
  return STATICDATA.Unbox( result[2] );
end );

# Where the kernel extension collects the message of an error that it catches.
STATICDATA.errorText := EmptyString( 0 );
STATICDATA.errorStream := OutputTextString( STATICDATA.errorText, true );
SetPrintFormattingStatus( STATICDATA.errorStream, false );

STATICDATA_START( Filename( DirectoriesPackageLibrary( "staticdata", "" )[1],
                            "../target/release/libstaticdata_shim.so" ) );
