# Recipes for permutation and matrix groups. Saving computes nothing: it keeps what the group knows.

# The attributes that are kept. A file names them, but only these are ever set.
STATICDATA.groupAttributes := [ Size, Name, StructureDescription, IsFinite, IsCommutative, IsCyclic,
    IsNilpotentGroup, IsSolvableGroup, IsPerfectGroup, IsSimpleGroup ];
STATICDATA.permGroupAttributes := Concatenation( STATICDATA.groupAttributes,
    [ IsNaturalSymmetricGroup, IsNaturalAlternatingGroup, Transitivity ] );
STATICDATA.ffeGroupAttributes := Concatenation( STATICDATA.groupAttributes, [ IsNaturalGL, IsNaturalSL ] );

STATICDATA.GetGroupData := function( G, attributes )
  local known, attribute;
  known := rec();
  for attribute in attributes do
    if Tester( attribute )( G ) then
      known.( NameFunction( attribute ) ) := attribute( G );
    fi;
  od;
  return rec( generators := List( GeneratorsOfGroup( G ) ), identity := One( G ), known := known );
end;

STATICDATA.GroupFromData := function( data, isElement, attributes )
  local G, attribute;
  STATICDATA.Require( isElement( data.identity ) and IsList( data.generators ) and
                      ForAll( data.generators, isElement ), "a list of generators" );
  G := GroupWithGenerators( data.generators, data.identity );
  for attribute in attributes do
    if IsBound( data.known.( NameFunction( attribute ) ) ) then
      Setter( attribute )( G, data.known.( NameFunction( attribute ) ) );
    fi;
  od;
  return G;
end;

# A chain without the working data that some algorithms leave in it, which need not be plain.
STATICDATA.GetChainData := function( chain )
  local top, level, name;
  top := rec();
  level := top;
  while true do
    for name in [ "identity", "labels", "genlabels", "generators", "orbit", "translabels", "transversal", "cycles" ] do
      if IsBound( chain.( name ) ) then
        level.( name ) := chain.( name );
      fi;
    od;
    if not IsBound( chain.stabilizer ) then
      return top;
    fi;
    chain := chain.stabilizer;
    level.stabilizer := rec();
    level := level.stabilizer;
  od;
end;

InstallImageRecipe( "permutation group", IsPermGroup,
  function( G )
    local data;
    data := STATICDATA.GetGroupData( G, STATICDATA.permGroupAttributes );
    if HasStabChainMutable( G ) then
      data.chain := STATICDATA.GetChainData( StabChainMutable( G ) );
    elif HasStabChainImmutable( G ) then
      data.chain := STATICDATA.GetChainData( CopyStabChain( StabChainImmutable( G ) ) );
    fi;
    return data;
  end,
  function( data )
    local G;
    G := STATICDATA.GroupFromData( data, IsPerm, STATICDATA.permGroupAttributes );
    if IsBound( data.chain ) then
      STATICDATA.Require( IsRecord( data.chain ), "a stabiliser chain" );
      SetStabChainMutable( G, data.chain );
    fi;
    return G;
  end );

# OnRight for an action on vectors, OnSets for one on blocks of vectors, and fail for any other mapping.
STATICDATA.GetActingFunction := function( action )
  if IsLinearActionHomomorphism( action ) then
    return OnRight;
  elif IsBlocksOfActionHomomorphism( action ) and action!.innerAct in [ OnRight, OnPoints ] then
    return OnSets;
  fi;
  return fail;
end;

# GAP computes in a finite matrix group through a faithful action, and the stabiliser chain is that of the
# action's image. Returns the points and the image, or fail if no such chain is known.
STATICDATA.GetActionData := function( G )
  local action, image;
  if not HasNiceMonomorphism( G ) then
    return fail;
  fi;
  action := NiceMonomorphism( G );
  if STATICDATA.GetActingFunction( action ) <> fail and HasNiceObject( G ) then
    image := NiceObject( G );
  else
    while IsCompositionMappingRep( action ) do
      action := action!.map1;
    od;
    if not ( STATICDATA.GetActingFunction( action ) <> fail and IsIdenticalObj( Source( action ), G ) and
             HasImagesSource( action ) ) then
      return fail;
    fi;
    image := ImagesSource( action );
  fi;
  if not HasStabChainMutable( image ) then
    return fail;
  fi;
  return rec( points := List( HomeEnumerator( UnderlyingExternalSet( action ) ), Immutable ),
              act := STATICDATA.GetActingFunction( action ), image := image );
end;

STATICDATA.SetAction := function( G, data )
  local points, action;
  STATICDATA.Require( IsPermGroup( data.image ) and IsList( data.points ) and data.act in [ OnRight, OnSets ],
                      "an action on vectors" );
  points := Immutable( data.points );
  # Once a list is known to be sorted, GAP uses binary search in it.
  IsSSortedList( points );
  action := ActionHomomorphism( G, points, data.act, "surjective" );
  SetRange( action, data.image );
  SetImagesSource( action, data.image );
  SetIsInjective( action, true );
  SetNiceMonomorphism( G, action );
  SetNiceObject( G, data.image );
end;

STATICDATA.GetMatrixGroupAttributes := function( identity )
  if IsFFECollColl( identity ) then
    return STATICDATA.ffeGroupAttributes;
  fi;
  return STATICDATA.groupAttributes;
end;

InstallImageRecipe( "matrix group", IsMatrixGroup,
  function( G )
    local data;
    data := STATICDATA.GetGroupData( G, STATICDATA.GetMatrixGroupAttributes( One( G ) ) );
    data.action := STATICDATA.GetActionData( G );
    return data;
  end,
  function( data )
    local G;
    G := STATICDATA.GroupFromData( data, IsMatrixOrMatrixObj, STATICDATA.GetMatrixGroupAttributes( data.identity ) );
    if data.action <> fail then
      STATICDATA.SetAction( G, data.action );
    fi;
    return G;
  end );
