# Objects that are saved as the name of a global variable.

STATICDATA.installedNames := [];

# These are read-only too, but hold whatever the session has put there.
STATICDATA.sessionNames := Immutable( Set( [ "last", "last2", "last3", "LastReadValue", "ERROR_OUTPUT" ] ) );

# Only a read-only variable means the same in another process.
STATICDATA.IsFixedGlobal := name -> ISB_GVAR( name ) and ( IsReadOnlyGVar( name ) or IsConstantGVar( name ) ) and
                                    not name in STATICDATA.sessionNames;

STATICDATA.AddName := function( name )
  local obj;
  obj := VAL_GVAR( name );
  # Of a function's synonyms, its own name is the one that every GAP has.
  if not CONTAINS_OBJ_MAP( STATICDATA.names, obj ) or
     ( TNUM_OBJ( obj ) = T_FUNCTION and NAME_FUNC( obj ) = name ) then
    ADD_OBJ_MAP( STATICDATA.names, obj, name );
  fi;
end;

# Adds the pending names to the map. Reading an automatic variable would load it, so those stay pending.
STATICDATA.UpdateNames := function()
  local pending, name;
  if not IsBound( STATICDATA.names ) then
    STATICDATA.names := OBJ_MAP();
    STATICDATA.pendingNames := Concatenation( NamesSystemGVars(), STATICDATA.installedNames );
  fi;
  pending := [];
  for name in STATICDATA.pendingNames do
    if IS_AUTO_GVAR( name ) then
      Add( pending, name );
    elif STATICDATA.IsFixedGlobal( name ) then
      STATICDATA.AddName( name );
    fi;
  od;
  STATICDATA.pendingNames := pending;
  return true;
end;

# The name under which an object is saved, or fail.
STATICDATA.FindName := function( obj )
  local name;
  name := FIND_OBJ_MAP( STATICDATA.names, obj, fail );
  if name <> fail and STATICDATA.IsFixedGlobal( name ) and IsIdenticalObj( VAL_GVAR( name ), obj ) then
    return name;
  fi;
  return fail;
end;

STATICDATA.ResolveGlobal := function( name )
  local obj;
  if ( name in NamesSystemGVars() or name in STATICDATA.installedNames ) and ISB_GVAR( name ) then
    obj := VAL_GVAR( name );
    if STATICDATA.IsFixedGlobal( name ) then
      return obj;
    fi;
  fi;
  ErrorNoReturn( "'", name, "' is not a global object of this GAP: load the package that defines it" );
end;

InstallGlobalFunction( InstallImageGlobal, function( name )
  if not IsString( name ) or not STATICDATA.IsFixedGlobal( CopyToStringRep( name ) ) then
    ErrorNoReturn( "InstallImageGlobal: <name> must be the name of a read-only global variable, not ", name );
  fi;
  name := Immutable( CopyToStringRep( name ) );
  AddSet( STATICDATA.installedNames, name );
  if IsBound( STATICDATA.names ) then
    Add( STATICDATA.pendingNames, name );
  fi;
end );
