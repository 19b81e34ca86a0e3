# Recipes: how an object that is not plain data is converted to data, and rebuilt.

# The newest comes first.
STATICDATA.recipes := [];

InstallGlobalFunction( InstallImageRecipe, function( name, filter, save, load )
  if not IsString( name ) or IsEmpty( name ) or '\000' in name then
    ErrorNoReturn( "InstallImageRecipe: <name> must be a nonempty string" );
  elif not ForAll( [ filter, save, load ], IsFunction ) then
    ErrorNoReturn( "InstallImageRecipe: <filter>, <save> and <load> must be functions" );
  fi;
  STATICDATA.recipes := Concatenation(
      [ rec( name := Immutable( CopyToStringRep( name ) ), filter := filter, save := save, load := load ) ],
      Filtered( STATICDATA.recipes, recipe -> recipe.name <> name ) );
end );

# For the kernel extension, which keeps the plans of the current save here.
STATICDATA.weakTables := WeakPointerObj( [] );

# The kind of <obj>, for an error message. Viewing the object could take unbounded time.
STATICDATA.GetKindName := function( obj )
  local kind;
  if not TNUM_OBJ( obj ) in [ T_COMOBJ, T_POSOBJ, T_DATOBJ ] then
    return TNAM_OBJ( obj );
  fi;
  kind := First( [ [ IsGroup, "group" ], [ IsField, "field" ], [ IsRing, "ring" ], [ IsDomain, "domain" ],
                   [ IsGeneralMapping, "mapping" ], [ IsRationalFunction, "polynomial or rational function" ],
                   [ IsStream, "stream" ], [ IsFamily, "family" ], [ IsType, "type" ] ], pair -> pair[1]( obj ) );
  if kind <> fail then
    return kind[2];
  fi;
  return Concatenation( TNAM_OBJ( obj ), " of the family ", FamilyObj( obj )!.NAME );
end;

# How an object is saved: [ a global's name ], [ a recipe's name, its data ], or an error message.
STATICDATA.MakePlan := function( obj )
  local name, recipe, data;
  name := STATICDATA.FindName( obj );
  if name <> fail then
    return [ name ];
  fi;
  for recipe in STATICDATA.recipes do
    if recipe.filter( obj ) then
      data := CallFuncListWrap( recipe.save, [ obj ] );
      if Length( data ) = 0 then
        return Concatenation( "the recipe '", recipe.name, "' returned no data" );
      fi;
      return [ recipe.name, data[1] ];
    fi;
  od;
  return Concatenation( "this ", STATICDATA.GetKindName( obj ),
                        " has no recipe and is not a global of the library; see InstallImageRecipe" );
end;

STATICDATA.Rebuild := function( name, data )
  local recipe;
  recipe := First( STATICDATA.recipes, recipe -> recipe.name = name );
  if recipe = fail then
    ErrorNoReturn( "it is not installed: load the package that defines it" );
  fi;
  return recipe.load( data );
end;

# A recipe's data comes from a file, and so can be anything.
STATICDATA.Require := function( condition, expected )
  if not condition then
    ErrorNoReturn( "its data is not ", expected );
  fi;
end;

InstallImageRecipe( "collections family", family -> IsFamily( family ) and HasElementsFamily( family ),
  ElementsFamily,
  function( family )
    STATICDATA.Require( IsFamily( family ), "a family" );
    return CollectionsFamily( family );
  end );
